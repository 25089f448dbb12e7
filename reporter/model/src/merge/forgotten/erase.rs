//! Takes out of records all that tells whose they are. A member that is in none of these lists does not compile.

use sledger_record::{Association, IoProfile, JobRecord, NodeRecord, Outcome, Request, Text};

use crate::{query::Person, run::RunDetail, user_name};

/// Says whether that has changed it.
fn set<T: PartialEq>(place: &mut T, value: T) -> bool {
    let differs = *place != value;
    *place = value;
    differs
}

/// Erases the job's name and paths, and all else that its owner wrote freely. Says whether there was any.
#[rustfmt::skip]
pub fn erase_texts(request: &mut Request) -> bool {
    let Request {
        name, comment, work_dir, submit_line, script_path, stdout_path, stderr_path, held_by,
        time_limit: _, resources: _, restarts: _, eligible: _, priority: _, reason: _, wckey: _, constraints: _,
        reservation: _, layout: _,
    } = request;
    let texts = [name, comment, work_dir, submit_line, script_path, stdout_path, stderr_path];
    // The limit that held it may name its user.
    texts.into_iter().fold(set(held_by, None), |has_changed, text| has_changed | set(text, None))
}

/// Says whether anything has changed.
#[rustfmt::skip]
pub fn owner(detail: &mut RunDetail, pseudonym: &Text, is_their_name: &dyn Fn(&str) -> bool) -> bool {
    let mut has_changed = false;
    for record in &mut detail.job_records {
        has_changed |= in_job(record, pseudonym, is_their_name);
    }
    for node in &mut detail.node_records {
        let NodeRecord {
            uid, user, programs, original,
            cluster: _, job: _, restarts: _, step: _, node: _, start_ms: _, end_ms: _, tasks: _, usage: _,
            step_nodes: _, timeline: _, gpus: _, wait_status: _, live: _, cores: _, stalls: _,
        } = node;
        has_changed |= set(uid, Person::NO_UID) | set(user, Some(pseudonym.clone())) | set(original, None);
        has_changed |= set(programs, None);
    }
    has_changed |= set(&mut detail.run.program, None);
    for profile in &mut detail.run.io_profiles {
        let IoProfile {
            uid, program,
            cluster: _, job: _, start: _, runtime: _, processes: _, interface: _, operations: _, bytes: _, partial: _,
        } = profile;
        has_changed |= set(uid, Person::NO_UID) | set(program, None);
    }
    has_changed
}

#[rustfmt::skip]
fn in_job(record: &mut JobRecord, pseudonym: &Text, is_their_name: &dyn Fn(&str) -> bool) -> bool {
    let (own_name, own_uid) = (record.association.user.clone(), record.association.uid);
    let is_theirs =
        |name: &str| own_name.as_ref().is_some_and(|own| user_name::is_same(own, name)) || is_their_name(name);
    let Outcome { canceller: name, cancelled_by: uid, .. } = &record.outcome;
    let has_cancelled_it = name.as_deref().is_some_and(is_theirs) || (uid.is_some() && *uid == own_uid);
    let mut has_changed = has_cancelled_it && canceller(record, pseudonym);

    let JobRecord {
        association, request, steps, original,
        witness: _, id: _, submit: _, outcome: _, usage: _, seen: _, steps_left_out: _, provenance: _,
    } = record;
    let Association { user, uid, group, gid, cluster: _, account: _, partition: _, qos: _ } = association;
    // A record that names nobody counts for nobody, as before.
    if user.is_some() || uid.is_some() {
        has_changed |= set(user, Some(pseudonym.clone())) | set(uid, None);
    }
    // Totals are kept by group and by wckey, so only those go that are the person's own.
    for label in [group, &mut request.wckey] {
        if label.as_ref().is_some_and(|label| is_theirs(label.trim_start_matches('*'))) {
            has_changed |= set(label, Some(pseudonym.clone()));
        }
    }
    for step in steps {
        has_changed |= set(&mut step.name, None);
    }
    // What a newer version has added to the record may tell of them too.
    has_changed | set(gid, None) | erase_texts(request) | set(original, None)
}

/// Says whether anything has changed.
pub fn canceller(record: &mut JobRecord, pseudonym: &Text) -> bool {
    let Outcome { canceller, cancelled_by, .. } = &mut record.outcome;
    set(canceller, Some(pseudonym.clone())) | set(cancelled_by, None) | set(&mut record.original, None)
}
