//! Reads what Check and Explain need of a cluster: its webhook configurations, and a few objects around them.

use futures::{StreamExt, TryStreamExt, stream};

use super::{Cluster, Detail, Error, Target};
use crate::admission::Configuration;
use crate::admission::inventory::Surroundings;
use crate::admission::names::{is_dns_label, is_dns_subdomain};
use crate::admission::webhook::API_VERSION;
use crate::check::Lookups;

const CONCURRENT_READS: usize = 8;

/// Every configuration, the mutating ones first.
pub async fn configurations(cluster: &Cluster) -> Result<Vec<Configuration>, Error> {
    let mut configurations = Vec::new();
    for resource in ["mutatingwebhookconfigurations", "validatingwebhookconfigurations"] {
        for object in cluster.list(&Target::new(API_VERSION, resource), Detail::Whole).await? {
            let mut configuration: Configuration =
                serde_json::from_str(&object.json).map_err(|error| Error::Unreadable(error.to_string()))?;
            // kubectl refuses to apply an object that has these.
            if let Some(metadata) = configuration.metadata.as_object_mut() {
                metadata.remove("managedFields");
            }
            configurations.push(configuration);
        }
    }
    Ok(configurations)
}

/// Adds the objects to `surroundings`. What is absent or forbidden stays unknown, which answers then say.
pub async fn look_up(
    cluster: &Cluster,
    lookups: &Lookups,
    surroundings: &mut Surroundings,
) -> Result<(), Error> {
    let mut targets = Vec::new();
    for name in lookups.namespaces.iter().filter(|name| is_dns_label(name)) {
        targets.push(Target::new("v1", "namespaces").name(name));
    }
    for (namespace, name) in lookups.services.iter().filter(|(_, name)| is_dns_label(name)) {
        targets.push(Target::new("v1", "services").namespace(namespace).name(name));
    }
    for name in lookups.crds.iter().filter(|name| is_dns_subdomain(name)) {
        targets.push(Target::new("apiextensions.k8s.io/v1", "customresourcedefinitions").name(name));
    }
    let read = |target: Target| async move {
        cluster.get(&target).await.or_else(|error| if error.is_forbidden() { Ok(None) } else { Err(error) })
    };
    let objects: Vec<_> = stream::iter(targets).map(read).buffered(CONCURRENT_READS).try_collect().await?;
    objects.iter().flatten().for_each(|object| surroundings.add(object));
    Ok(())
}
