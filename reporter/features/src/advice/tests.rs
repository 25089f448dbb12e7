//! Advice leaves out old runs as it reads, which must not change it.

use fastrand::Rng;
use sledger_model::{
    answer::Caveats,
    inquiry::Inquiry,
    query::{Filter, Ledger, Query, Viewer},
    run::Run,
};
use sledger_record::{Bytes, JobId, JobRecord, Millis, State, Timestamp, tres};
use sledger_store::Store;

use super::{Advisor, Recommendation};

/// A year of three names of four users, submitted in batches.
fn job(random: &mut Rng, id: u32) -> JobRecord {
    let submit =
        1_704_067_200 + i64::from(id) * 3400 / 7200 * 7200 - random.choice([0, 0, 0, 5_000_000]).unwrap();
    let mut job = JobRecord { id: JobId::plain(id), submit: Some(Timestamp(submit)), ..JobRecord::default() };
    job.association.uid = Some(random.u32(..4));
    let name = random.choice(["fit", "sort", "trim"]).unwrap();
    job.request.name = (random.u8(..20) > 0).then(|| format!("{name}_{id}").into());
    let (start, elapsed) = (submit + random.i64(0..60).pow(3), random.i64(0..30).pow(4));
    job.outcome.state = random.choice([State::Completed, State::Completed, State::Failed, State::Timeout]);
    (job.outcome.start, job.outcome.end) = (Some(Timestamp(start)), Some(Timestamp(start + elapsed)));
    job.outcome.allocated =
        tres::parse(random.choice(["cpu=3,mem=1G", "cpu=8,gres/gpu=2", ""]).unwrap()).unwrap();
    job.usage.cpu = random.bool().then(|| Millis(random.u64(..=3000 * elapsed as u64)));
    job.usage.peak_memory = random.bool().then(|| Bytes::from_mib(random.u64(1..1024)));
    job
}

#[test]
fn advice_from_the_recent_runs_is_that_from_all() {
    let (store, mut random) = (Store::temporary().unwrap(), Rng::with_seed(1));
    let mut batch = store.batch().unwrap();
    batch.add_all((1..9000).map(|id| job(&mut random, id).into())).and_then(|()| batch.commit()).unwrap();
    let view = store.view(Viewer::Admin);

    let (mut of_all, mut read) = (Advisor::default(), [0; 2]);
    for for_advice in [false, true] {
        let mut add = |run: &Run| {
            read[usize::from(for_advice)] += 1;
            if !for_advice {
                of_all.add(run);
            }
            Ok(())
        };
        view.scan(&Query { for_advice, ..Query::default() }, &mut add).map(drop).unwrap();
    }
    assert!(read[1] * 5 < read[0], "{read:?}");
    let cells =
        |advisor: Advisor| {
            let columns = Recommendation::columns::<Recommendation>();
            let unnamed = advisor.unnamed;
            (
                unnamed,
                Vec::from_iter(advisor.into_rows(3).map(|row| {
                    format!("{:?}", Vec::from_iter(columns.iter().map(|column| column.of(&row))))
                })),
            )
        };
    assert_eq!(
        cells(Advisor::of_history(Inquiry::new(&view, &Caveats::default()), &Filter::default()).unwrap()),
        cells(of_all)
    );
}

#[test]
fn no_job_that_has_advice_is_left_out_for_its_few_runs() {
    let (store, mut random) = (Store::temporary().unwrap(), Rng::with_seed(2));
    let mut batch = store.batch().unwrap();
    let seldom = |id| {
        let mut job = job(&mut random, id);
        job.association.uid = Some(random.u32(..700));
        job.usage.peak_memory = job.usage.peak_memory.map(|peak| Bytes(peak.0 * 2));
        job.into()
    };
    batch.add_all((1..5000).map(seldom)).and_then(|()| batch.commit()).unwrap();
    let (view, caveats, all) = (store.view(Viewer::Admin), Caveats::default(), Filter::default());
    let inquiry = Inquiry::new(&view, &caveats);
    let [of_all, of_some] = [Advisor::of_history(inquiry, &all), Advisor::of_advisable(inquiry, &all, 3)]
        .map(|advisor| Vec::from_iter(advisor.unwrap().into_rows(3)));
    assert!(of_some.len() + 100 < of_all.len());
    let advised = |rows: Vec<Recommendation>| {
        Vec::from_iter(rows.iter().filter(|row| row.advice.has_any()).map(|row| format!("{:?}", row.advice)))
    };
    assert!(advised(of_some) == advised(of_all));
}
