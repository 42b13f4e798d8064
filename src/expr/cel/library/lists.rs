//! Lists and sets: CEL's extensions and Kubernetes' library.

use std::cmp::Ordering;

use super::operators::arithmetic;
use super::{Answer, Context, OrFail};
use crate::expr::cel::budget::Budget;
use crate::expr::cel::compare::{contains, order, partial_order, position, text_length};
use crate::expr::cel::error::{Error, Result};
use crate::expr::cel::value::List as Items;
use crate::expr::cel::value::Value::{self, Bool, Int, List};

pub fn call<'a>(context: &Context, name: &str, arguments: &[Value<'a>]) -> Answer<'a> {
    let budget = &context.budget;
    Ok(Some(match (name, arguments) {
        (".first", [List(list)]) => budget.optional(list.get(0))?,
        (".last", [List(list)]) => budget.optional(list.iter().next_back())?,
        (".indexOf", [List(list), item]) => {
            position(list.iter(), item, budget)?.map_or(Int(-1), Value::count)
        }
        (".lastIndexOf", [List(list), item]) => position(list.iter().rev(), item, budget)?
            .map_or(Int(-1), |back| Value::count(list.len() - 1 - back)),
        (".isSorted", [List(list)]) => {
            let mut pairs = list.iter().zip(list.iter().skip(1));
            Bool(
                pairs.try_fold(true, |sorted, (a, b)| {
                    Ok::<_, Error>(sorted && order(&a, &b, budget)?.is_le())
                })?,
            )
        }
        (".min", [List(list)]) => extreme(list.iter(), Ordering::Less, budget)?,
        (".max", [List(list)]) => extreme(list.iter(), Ordering::Greater, budget)?,
        (".sum", [List(list)]) => sum(list, budget)?,
        (".sort", [List(list)]) => {
            sort_by_key(list.iter().map(|item| (item.clone(), item)).collect(), budget)?
        }
        (".reverse", [List(list)]) => budget.list(list.iter().rev())?,
        (".distinct", [List(list)]) => distinct(list, budget)?,
        (".slice", [List(list), Int(start), Int(end)]) => {
            let is_inside = 0 <= *start && start <= end && *end as usize <= list.len();
            let range = is_inside
                .then_some(*start as usize..*end as usize)
                .or_fail("the range is not in the list")?;
            budget.list(range.filter_map(|index| list.get(index)))?
        }
        (".flatten", [List(list)]) => flatten(list, 1, budget)?,
        (".flatten", [List(list), Int(depth)]) => {
            flatten(list, (*depth).try_into().ok().or_fail("the depth is negative")?, budget)?
        }
        ("lists.range", [Int(count)]) => budget.list((0..*count).map(Int))?,
        ("sets.contains", [List(a), List(b)]) => Bool(!any_has_membership(b, a, false, budget)?),
        ("sets.intersects", [List(a), List(b)]) => Bool(any_has_membership(b, a, true, budget)?),
        ("sets.equivalent", [List(a), List(b)]) => {
            Bool(!any_has_membership(b, a, false, budget)? && !any_has_membership(a, b, false, budget)?)
        }
        _ => return Ok(None),
    }))
}

/// Whether some item is in `set`, or with `member` false, is not.
fn any_has_membership(items: &Items, set: &Items, member: bool, budget: &Budget) -> Result<bool> {
    for item in items.iter() {
        budget.step(1)?;
        if contains(set, &item, budget)? == member {
            return Ok(true);
        }
    }
    Ok(false)
}

pub fn extreme<'a>(
    mut items: impl Iterator<Item = Value<'a>>,
    wanted: Ordering,
    budget: &Budget,
) -> Result<Value<'a>> {
    let first = items.next().or_fail("the list is empty")?;
    order(&first, &first, budget)?;
    items.try_fold(first, |best, item| Ok(if order(&item, &best, budget)? == wanted { item } else { best }))
}

fn sum<'a>(list: &Items<'a>, budget: &Budget) -> Result<Value<'a>> {
    budget.step(list.len())?;
    let zero = match list.get(0) {
        Some(Value::Uint(_)) => Value::Uint(0),
        Some(Value::Double(_)) => Value::Double(0.0),
        Some(Value::Duration(_)) => Value::Duration(0),
        _ => Int(0),
    };
    let add =
        |total, item| arithmetic("_+_", &total, &item)?.or_fail("expected numbers of one type, or durations");
    list.iter().try_fold(zero, add)
}

/// Sorts the first of each pair by the second.
pub fn sort_by_key<'a>(mut keyed: Vec<(Value<'a>, Value<'a>)>, budget: &Budget) -> Result<Value<'a>> {
    let rounds = (keyed.len() + 1).ilog2() as usize;
    for (_, key) in &keyed {
        budget.step(rounds)?;
        budget.scan(text_length(key) * rounds)?;
        if key.type_name() != keyed[0].1.type_name() || partial_order(key, key).is_none() {
            return Err(Error::failed("only values of one ordered type can be sorted"));
        }
    }
    keyed.sort_by(|(_, a), (_, b)| partial_order(a, b).unwrap_or(Ordering::Equal));
    budget.list(keyed.into_iter().map(|(item, _)| item))
}

fn distinct<'a>(list: &Items<'a>, budget: &Budget) -> Result<Value<'a>> {
    let (mut kept, mut texts) = (Vec::new(), std::collections::BTreeSet::new());
    for item in list.iter() {
        budget.scan(text_length(&item))?;
        let is_new = match &item {
            Value::Str(text) => texts.insert(text.clone()),
            other => position(kept.iter().cloned(), other, budget)?.is_none(),
        };
        kept.extend(is_new.then_some(item));
    }
    budget.list(kept)
}

fn flatten<'a>(list: &Items<'a>, depth: usize, budget: &Budget) -> Result<Value<'a>> {
    fn append<'a>(flat: &mut Vec<Value<'a>>, list: &Items<'a>, depth: usize, budget: &Budget) -> Result<()> {
        budget.allocate(list.len() * size_of::<Value>())?;
        for item in list.iter() {
            match item {
                List(inner) if depth > 0 => append(flat, &inner, depth - 1, budget)?,
                item => flat.push(item),
            }
        }
        Ok(())
    }
    let mut flat = Vec::new();
    append(&mut flat, list, depth, budget)?;
    budget.list(flat)
}
