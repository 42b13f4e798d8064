//! Searches for one trigger's objects, answered from one search for the whole rule once there are many.
//!
//! The API server scans a kind for each label selector, so a search for each trigger would be quadratic.

use std::collections::HashMap;

use crate::generate::ownership::label_value;
use crate::generate::{Generated, ReadError, Search, label};

/// So many searches of one rule are made one by one.
const BEFORE_WIDENING: usize = 4;
/// A wide search is made afresh after so many answers, which is about one batch.
const ANSWERS_FROM_ONE: usize = 256;

#[derive(Default)]
pub struct Searches(Vec<Wide>);

struct Wide {
    search: Search,
    asked: usize,
    by_trigger: Option<HashMap<String, Vec<Generated>>>,
}

impl Searches {
    pub fn answer(
        &mut self,
        search: &Search,
        ask: impl FnOnce(&Search) -> Result<Vec<Generated>, ReadError>,
    ) -> Result<Vec<Generated>, ReadError> {
        let mut widened = search.clone();
        let (Some(trigger), slot) =
            (widened.labels.remove(label::TRIGGER_UID), widened.labels.remove(label::SLOT))
        else {
            return ask(search);
        };
        let index = self.0.iter().position(|wide| wide.search == widened).unwrap_or_else(|| {
            self.0.push(Wide { search: widened, asked: 0, by_trigger: None });
            self.0.len() - 1
        });
        let wide = &mut self.0[index];
        wide.asked += 1;
        if wide.asked <= BEFORE_WIDENING {
            return ask(search);
        }
        let by_trigger = match wide.by_trigger.take().filter(|_| !wide.asked.is_multiple_of(ANSWERS_FROM_ONE))
        {
            Some(recent) => recent,
            None => ask(&wide.search)?.into_iter().fold(HashMap::<_, Vec<_>>::new(), |mut groups, object| {
                groups.entry(label_value(&object.trigger.uid).into_owned()).or_default().push(object);
                groups
            }),
        };
        let found = wide.by_trigger.insert(by_trigger).get(&trigger).into_iter().flatten();
        Ok(found.filter(|object| slot.as_ref().is_none_or(|slot| *slot == object.slot)).cloned().collect())
    }
}
