//! What is wrong now, by the thing that it is wrong with.

use std::collections::BTreeMap;

use tokio::sync::watch;

use crate::diagnostic::Diagnostic;

/// Beyond this many failed jobs, the others are only in events and the log.
const MAX_FAILED_JOBS: usize = 100;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject {
    /// A watch or the sweep, which clears its own trouble.
    Watch(String),
    Job(String),
}

#[derive(Default)]
pub struct Troubles(pub watch::Sender<BTreeMap<Subject, Diagnostic>>);

impl Troubles {
    /// None clears the subject's trouble.
    pub fn set(&self, subject: Subject, trouble: Option<Diagnostic>) {
        self.0.send_if_modified(|troubles| {
            let Some(trouble) = trouble else { return troubles.remove(&subject).is_some() };
            let known = troubles.get(&subject);
            if known == Some(&trouble) {
                return false;
            }
            tracing::warn!(code = trouble.code, "{}", trouble.message.escape_debug());
            let has_room =
                known.is_some() || matches!(subject, Subject::Watch(_)) || troubles.len() < MAX_FAILED_JOBS;
            has_room.then(|| troubles.insert(subject, trouble)).is_some()
        });
    }

    pub fn set_watch(&self, name: &str, failure: Option<String>) {
        let trouble = failure.map(|message| Diagnostic::warning("generate-watch-failed", message));
        self.set(Subject::Watch(name.to_owned()), trouble);
    }

    /// For a new pass, which finds again what is still wrong.
    pub fn clear_jobs(&self) {
        self.0.send_modify(|troubles| troubles.retain(|subject, _| matches!(subject, Subject::Watch(_))));
    }
}
