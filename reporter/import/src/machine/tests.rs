//! The lines are those of Slurm 22.05 and 24.11, cut to what matters.

use sledger_model::machine::Size;
use sledger_record::Gpus;

use super::*;

fn node_line(name: &str, gres: &str, state: &str, rest: &str) -> String {
    format!(
        "NodeName={name} Arch=x86_64 CoresPerSocket=1  CPUAlloc=0 CPUEfctv=14 CPUTot=16 Gres={gres} OS=Linux 6.1 #1 SMP @0  \
         RealMemory=32000 State={state} Partitions=gpu,cpu  BootTime=5 CfgTRES=cpu=14,mem=62.50G,billing=16 AllocTRES= {rest}"
    )
}

fn seen(state: &str, rest: &str) -> SeenNode {
    controller::node(&node_line("n1", "(null)", state, rest)).unwrap().unwrap()
}

fn reserved(name: &str, [start, end]: [i64; 2]) -> controller::SeenReservation {
    let line = format!(
        "ReservationName={name} StartTime={start} EndTime={end} Duration=00:10:00 Nodes=n[1-2] NodeCnt=2 CoreCnt=4 \
         Flags=MAINT,SPEC_NODES   NodeName=n2 CoreIDs=0-3 TRES=cpu=4 Users=alice State=ACTIVE"
    );
    controller::seen_reservation(&line).unwrap().unwrap()
}

#[test]
fn a_node_has_its_effective_cpus_and_each_type_of_gpu_once() {
    let gres = "gpu:a100:2(S:0,2),gpu:a100:2(S:1),gpu:3,gpu:t4:no_consume:1,shard:a100:8(S:0-1),gpumem:4G";
    let node = controller::node(&node_line("n1", gres, "MIXED", "")).unwrap().unwrap().node;
    let gpus = vec![Gpus { count: 3, kind: None }, Gpus { count: 4, kind: Some("a100".into()) }];
    assert_eq!(node.size, Size { cpus: 14, memory_bytes: 64_000 << 20, gpus });
    assert_eq!(node.partitions.join(" "), "cpu gpu");
}

#[test]
fn a_draining_node_is_down_once_it_is_empty() {
    let planned =
        |state| seen(state, "Reason=was State=IDLE [root@7]").outage.map(|outage| outage.is_planned);
    for state in
        ["IDLE", "MIXED+DRAIN", "IDLE+COMPLETING+DRAIN", "IDLE+NOT_RESPONDING", "IDLE+MAINTENANCE+RESERVED"]
    {
        assert_eq!(planned(state), None, "{state}");
    }
    for state in ["IDLE+DRAIN", "IDLE+FAIL", "DOWN+NOT_RESPONDING", "DOWN*"] {
        assert_eq!(planned(state), Some(false), "{state}");
    }
    assert_eq!(["FUTURE", "IDLE+CLOUD+POWERED_DOWN"].map(planned), [Some(true); 2]);
}

#[test]
fn a_reason_is_read_without_what_scontrol_puts_around_it() {
    for (rest, reason) in [
        ("Reason=Not responding [slurm@7]", Some("Not responding")),
        (
            "Reason=ask [me@home] | Extra=1 [root@7]        fan 2 Comment=rack 4",
            Some("ask [me@home] | Extra=1 fan 2"),
        ),
        ("Reason=undated ReservationName=maint", Some("undated")),
        ("Comment=rack 4", None),
    ] {
        assert_eq!(seen("DOWN", rest).outage.unwrap().reason.as_deref(), reason);
    }
}

#[test]
fn changes_are_dated_by_slurms_own_times_where_they_lie_between_the_looks() {
    let store = Store::temporary().unwrap();
    let looks = [
        (
            100,
            seen("IDLE", "LastBusyTime=10"),
            vec![reserved("a b", [50, 150]), reserved("later", [900, 990])],
        ),
        (
            200,
            seen("IDLE+DRAIN", "LastBusyTime=160 Reason=ask me@home [root@130]"),
            vec![reserved("a b", [180, 999])],
        ),
        (
            300,
            seen("IDLE+DRAIN", "LastBusyTime=160 Reason=another [root@250]"),
            vec![reserved("a b", [180, 999])],
        ),
        (400, seen("IDLE", "LastBusyTime=370"), vec![]),
        (500, seen("DOWN", "LastBusyTime=Unknown Reason=clock [root@9000]"), vec![]),
    ];
    for (at, node, reservations) in looks {
        let lasting = Machine::of(Some(&store), Some("lab")).unwrap().unwrap().lasting;
        let look =
            NodePoll { cluster: "lab", at, previous: (at > 100).then_some(at - 100), lasting: &lasting };
        let batch = store.batch().unwrap();
        look.changes(&[node], &reservations).iter().for_each(|fact| batch.add_fact(fact).unwrap());
        batch.commit().unwrap();
    }
    let tell = |fact: &Fact| {
        let reason = fact.read::<Outage>().unwrap().map(|outage| format!(" {}", outage.reason.unwrap()));
        format!("{} {} {}..{:?}", fact.kind, fact.subject, fact.from.0, fact.until.map(|end| end.0))
            + &reason.unwrap_or_default()
    };
    assert_eq!(
        Vec::from_iter(store.facts(&FactQuery::default()).unwrap().iter().map(tell)),
        [
            "outage n1 160..Some(370) another",
            "outage n1 500..None clock",
            "reservation a b 100..Some(180)",
            "reservation a b 180..Some(400)",
            "roster  100..None"
        ]
    );
}

#[test]
fn no_damaged_line_causes_a_panic() {
    let lines = [
        node_line("n1", "gpu:a100:4(S:0)", "IDLE+DRAIN", "Reason=x [root@7]"),
        "ReservationName=r StartTime=1 EndTime=2 Nodes=n[1-2] Flags=MAINT TRES=cpu=4".into(),
        "1|Unknown|0|cpu=32,gres/gpu:a100=4,gres/gpu=6,mem=62.50G|n[1-2]|".into(),
        "1|2|MAINT|cpu=16|n[1-2]|a|b".into(),
    ];
    let read = |line: &str| {
        [
            controller::node(line).is_ok_and(|node| node.is_some()),
            controller::seen_reservation(line).is_ok_and(|reservation| reservation.is_some()),
            slurmdbd::event("lab", line).is_ok(),
            slurmdbd::reserved("lab", line).is_ok(),
        ]
    };
    let mut random = fastrand::Rng::with_seed(3);
    for (kind, line) in lines.iter().enumerate() {
        assert!(read(line)[kind], "{line}");
        for _ in 0..500 {
            let (mut damaged, at) = (line.clone(), random.usize(..line.len()));
            let put = random.choice(["", "=", " ", "|", ":", "(", "[", "é", "99999999999999999999"]).unwrap();
            damaged.replace_range(at..(at + random.usize(..4)).min(line.len()), put);
            read(&damaged);
        }
    }
}
