//! Notices when what a job read may have changed before it wrote.
//!
//! Preconditions guard the object that is written, but not the policy, source or trigger that it was made
//! from. The job that answers such a change may come too early to see the stale object, so the job that
//! wrote it runs once more.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use crate::admission::Operation;
use crate::diagnostic::ObjectRef;
use crate::generate::Cause;

#[derive(Default)]
pub struct Overlaps(Mutex<Vec<Weak<Running>>>);

pub struct Running {
    /// The name of its policy, and the uid of its trigger; None for any.
    policy: Option<String>,
    trigger: Option<String>,
    /// Whether it answers a change to a trigger that already existed.
    follows_change: bool,
    disturbed: AtomicBool,
    /// The policy that it is a pass over, if it is one.
    pass: Option<ObjectRef>,
    superseded: AtomicBool,
}

impl Overlaps {
    /// The job counts as running until the result is dropped.
    pub fn enter(&self, cause: &Cause) -> Arc<Running> {
        let (policy, trigger, follows_change) = match cause {
            Cause::UpdateRequest(request) => {
                let mut triggers = request.entries.iter().map(|entry| &entry.trigger.uid);
                let only = triggers.next().filter(|first| triggers.all(|other| other == *first));
                let is_new = request.admission.as_ref().is_some_and(|it| it.operation == Operation::Create);
                (Some(&request.policy_name), only, !is_new)
            }
            Cause::Generated(object) => (Some(&object.owner.policy), Some(&object.trigger.uid), false),
            Cause::Policy { old, new } => {
                (new.as_ref().or(old.as_ref()).map(|it| &it.reference.name), None, false)
            }
            Cause::Source(_) | Cause::Admission(_) => (None, None, false),
        };
        let pass =
            if let Cause::Policy { new: Some(new), .. } = cause { Some(new.reference.clone()) } else { None };
        let (policy, trigger, (disturbed, superseded)) =
            (policy.cloned(), trigger.cloned(), Default::default());
        let job = Arc::new(Running { policy, trigger, follows_change, disturbed, pass, superseded });
        let mut running = self.0.lock();
        running.retain(|other| other.strong_count() > 0);
        let may_agree =
            |one: &Option<String>, other: &Option<String>| one.is_none() || other.is_none() || one == other;
        for other in running.iter().filter_map(Weak::upgrade) {
            if may_agree(&job.policy, &other.policy) && may_agree(&job.trigger, &other.trigger) {
                other.disturbed.fetch_or(job.follows_change, Ordering::SeqCst);
                job.disturbed.fetch_or(other.follows_change, Ordering::SeqCst);
            }
        }
        running.push(Arc::downgrade(&job));
        job
    }

    /// Says that this policy has changed, or with None a source.
    pub fn disturb(&self, policy: Option<&ObjectRef>) {
        for job in self.0.lock().iter().filter_map(Weak::upgrade) {
            if policy.is_some() && job.pass.as_ref() == policy {
                job.superseded.store(true, Ordering::SeqCst);
            } else if policy.zip(job.policy.as_ref()).is_none_or(|(changed, own)| changed.name == *own) {
                job.disturbed.store(true, Ordering::SeqCst);
            }
        }
    }
}

impl Running {
    /// Whether it is a pass over a policy that has changed since, so that another pass waits.
    pub fn is_superseded(&self) -> bool {
        self.superseded.load(Ordering::SeqCst)
    }

    /// Whether it was disturbed since this was last asked.
    pub fn was_disturbed(&self) -> bool {
        self.disturbed.swap(false, Ordering::SeqCst)
    }
}
