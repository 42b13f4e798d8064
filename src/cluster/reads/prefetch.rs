//! Answers fetched ahead of the planner's questions, many at a time.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::Value;

use super::lookup::{CONCURRENT_READS, Lookup, name_selector};
use crate::cluster::{Detail, Error, Target};
use crate::diagnostic::ObjectRef;
use crate::generate::Kind;

/// From this many targets on, one list is cheaper than a GET for each.
const WORTH_A_LIST: usize = 16;

#[derive(Default)]
pub struct Prefetched {
    /// Each is given out once.
    objects: HashMap<ObjectRef, Option<Arc<Value>>>,
    targets: HashMap<ObjectRef, Option<Arc<Value>>>,
    /// Digests of the names that exist, by kind and the one name that was asked for, if any. A digest that
    /// collides only costs a GET.
    present: HashMap<(Kind, Option<String>), HashSet<u64>>,
    hasher: RandomState,
}

impl Prefetched {
    pub fn take(&mut self, object: &ObjectRef) -> Option<Option<Arc<Value>>> {
        self.objects.remove(object).or_else(|| self.targets.remove(object))
    }

    pub async fn objects(&mut self, lookup: &Lookup, objects: &[ObjectRef]) {
        self.objects = get_all(lookup, objects.iter().collect()).await;
    }

    pub async fn targets(&mut self, lookup: &Lookup, targets: &[ObjectRef]) {
        let mut namesakes = HashMap::<_, usize>::new();
        for target in targets {
            *namesakes.entry((&target.kind, &target.name)).or_default() += 1;
        }
        let mut groups = BTreeMap::<_, Vec<&ObjectRef>>::new();
        for target in targets {
            let name =
                (namesakes[&(&target.kind, &target.name)] >= WORTH_A_LIST).then(|| target.name.clone());
            groups.entry((Kind::of(target), name)).or_default().push(target);
        }
        let (mut absent, mut unknown) = (Vec::new(), Vec::new());
        for (key, group) in groups {
            if group.len() >= WORTH_A_LIST
                && !self.present.contains_key(&key)
                && let Ok(collection) = lookup.collection(&key.0, "")
                && let Ok(names) = self.names(lookup, collection, key.1.as_deref()).await
            {
                self.present.insert(key.clone(), names);
            }
            for target in group {
                // A name counts as absent only once, since it is about to be created.
                let digest = self.hasher.hash_one((&target.namespace, &target.name));
                let is_new = self.present.get_mut(&key).is_some_and(|names| names.insert(digest));
                if is_new { absent.push(target) } else { unknown.push(target) }
            }
        }
        self.targets = get_all(lookup, unknown.into_iter().collect()).await;
        self.targets.extend(absent.into_iter().map(|target| (target.clone(), None)));
    }

    async fn names(
        &self,
        lookup: &Lookup,
        collection: Target,
        name: Option<&str>,
    ) -> Result<HashSet<u64>, Error> {
        let mut collection = collection.with("limit", "1000");
        if let Some(name) = name {
            collection = collection.with("fieldSelector", name_selector(name));
        }
        let (mut pages, mut names) = (lookup.cluster.pages(&collection, Detail::Metadata), HashSet::new());
        while let Some(page) = pages.try_next().await? {
            names.extend(
                page.objects
                    .iter()
                    .map(|it| self.hasher.hash_one((&it.metadata.namespace, &it.metadata.name))),
            );
        }
        Ok(names)
    }
}

/// A read that fails is left out, and so is tried again and reported when the planner asks.
async fn get_all(lookup: &Lookup, objects: HashSet<&ObjectRef>) -> HashMap<ObjectRef, Option<Arc<Value>>> {
    let reads =
        objects.into_iter().map(async |object| Some((object.clone(), lookup.get(object).await.ok()?)));
    stream::iter(reads).buffer_unordered(CONCURRENT_READS).filter_map(std::future::ready).collect().await
}
