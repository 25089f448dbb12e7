//! Limits how many requests of a kind are worked on at once and how many wait, for each user and in all.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, PoisonError, Weak},
};

use sledger_record::Text;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

pub struct Limiter {
    running: Arc<Semaphore>,
    running_each: usize,
    /// Running or waiting.
    present_each: usize,
    by_user: Mutex<HashMap<Option<Text>, Weak<Semaphore>>>,
}

pub struct Permit {
    _permits: [OwnedSemaphorePermit; 2],
}

impl Limiter {
    pub fn new(running: usize, running_each: usize, present_each: usize) -> Self {
        Self {
            running: Arc::new(Semaphore::new(running)),
            running_each,
            present_each,
            by_user: Mutex::default(),
        }
    }

    /// `None` if the user has too many under way.
    pub async fn take(&self, user: &Option<Text>) -> Option<Permit> {
        let own = self.join(user)?.acquire_owned().await.ok()?;
        Some(Permit { _permits: [own, Arc::clone(&self.running).acquire_owned().await.ok()?] })
    }

    /// Each of a user's requests holds their semaphore, and so is counted.
    fn join(&self, user: &Option<Text>) -> Option<Arc<Semaphore>> {
        let mut by_user = self.by_user.lock().unwrap_or_else(PoisonError::into_inner);
        by_user.retain(|_, own| own.strong_count() > 0);
        let own = by_user.get(user).and_then(Weak::upgrade);
        let own = own.unwrap_or_else(|| Arc::new(Semaphore::new(self.running_each)));
        by_user.insert(user.clone(), Arc::downgrade(&own));
        (Arc::strong_count(&own) <= self.present_each).then_some(own)
    }
}
