//! Limits how many requests of a kind are worked on at once and how many wait, for each user and in all.

use std::{
    hash::Hash,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use event_listener::{Event, Listener};
use rustc_hash::FxHashMap;

#[derive(Clone, Copy)]
pub struct Limits {
    pub what: &'static str,
    pub running_each: usize,
    pub running: usize,
    /// Running or waiting.
    pub present_each: usize,
    pub present: usize,
}

pub struct Limiter<User> {
    limits: Limits,
    counts: Mutex<Counts<User>>,
    freed: Event,
}

struct Counts<User> {
    all: Count,
    by_user: FxHashMap<User, Count>,
}

#[derive(Clone, Copy, Default)]
struct Count {
    running: usize,
    present: usize,
}

impl<User: Clone + Eq + Hash> Counts<User> {
    fn of(&self, user: &User) -> Count {
        self.by_user.get(user).copied().unwrap_or_default()
    }

    fn change(&mut self, user: &User, change: impl Fn(&mut Count)) {
        change(&mut self.all);
        change(self.by_user.entry(user.clone()).or_default());
        if self.of(user).present == 0 {
            self.by_user.remove(user);
        }
    }
}

/// A place in the queue, and later a turn.
pub struct Permit<User: Clone + Eq + Hash> {
    limiter: Arc<Limiter<User>>,
    pub user: User,
    running: bool,
}

impl<User: Clone + Eq + Hash> Limiter<User> {
    pub fn new(limits: Limits) -> Arc<Self> {
        let counts = Counts { all: Count::default(), by_user: FxHashMap::default() };
        Arc::new(Self { limits, counts: counts.into(), freed: Event::new() })
    }

    fn counts(&self) -> MutexGuard<'_, Counts<User>> {
        self.counts.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Whether more are present than may run.
    pub fn has_queue(&self) -> bool {
        self.counts().all.present > self.limits.running
    }

    pub fn join(self: &Arc<Self>, user: User) -> Result<Permit<User>, String> {
        let (Limits { what, present_each, present, .. }, mut counts) = (self.limits, self.counts());
        if counts.of(&user).present >= present_each {
            return Err(format!(
                "you have {present_each} {what} under way, which is the limit; try again later"
            ));
        } else if counts.all.present >= present {
            return Err(format!("it is too busy with other {what}; try again later"));
        }
        counts.change(&user, |count| count.present += 1);
        Ok(Permit { limiter: Arc::clone(self), user, running: false })
    }
}

impl<User: Clone + Eq + Hash> Permit<User> {
    /// If it is not yet its turn, says why, and gives what to wait for.
    fn start(&mut self) -> Result<(), (String, impl Listener + use<User>)> {
        let (Limits { what, running_each, running, .. }, mut counts) =
            (self.limiter.limits, self.limiter.counts());
        let cause = if counts.of(&self.user).running >= running_each {
            format!("only {running_each} of your {what} run at once, and the earlier ones have not ended")
        } else if counts.all.running >= running {
            format!("it is too busy with other {what}; try again later")
        } else {
            counts.change(&self.user, |count| count.running += 1);
            self.running = true;
            return Ok(());
        };
        Err((cause, self.limiter.freed.listen()))
    }

    /// For a thread.
    pub fn wait_for_turn(&mut self, patience: Duration) -> Result<(), String> {
        let deadline = Instant::now() + patience;
        while let Err((cause, freed)) = self.start() {
            freed.wait_deadline(deadline).ok_or(cause)?;
        }
        Ok(())
    }

    /// For a task.
    pub async fn turn(mut self) -> Self {
        while let Err((_, freed)) = self.start() {
            freed.await;
        }
        self
    }
}

impl<User: Clone + Eq + Hash> Drop for Permit<User> {
    fn drop(&mut self) {
        self.limiter.counts().change(&self.user, |count| {
            count.present -= 1;
            count.running -= usize::from(self.running);
        });
        self.limiter.freed.notify(usize::MAX);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_user_cannot_take_every_turn() {
        let limiter = Limiter::new(Limits {
            what: "queries",
            running_each: 1,
            running: 2,
            present_each: 2,
            present: 4,
        });
        let [mut first, mut second, mut other, mut third] =
            [1, 1, 2, 3].map(|uid| limiter.join(uid).unwrap());
        assert!(limiter.join(1).err().unwrap().starts_with("you have 2 queries"));
        assert!(limiter.join(4).err().unwrap().contains("too busy"));

        first.wait_for_turn(Duration::ZERO).unwrap();
        assert!(second.wait_for_turn(Duration::ZERO).unwrap_err().starts_with("only 1 of your queries"));
        other.wait_for_turn(Duration::ZERO).unwrap();
        assert!(third.wait_for_turn(Duration::ZERO).unwrap_err().contains("too busy"));
        drop(first);
        second.wait_for_turn(Duration::ZERO).unwrap();
    }
}
