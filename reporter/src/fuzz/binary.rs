//! The targets that read bytes: records, what the store holds, the protocol, and Darshan's logs.

use std::{
    fs,
    io::{Read, Write},
    iter,
    net::Shutdown,
    os::unix::net::{UnixListener, UnixStream},
    path::Path,
    sync::LazyLock,
    thread,
    time::{Duration, Instant},
};

use minicbor::{Decode, Decoder, bytes::ByteVec};
use sledger_columns::packing;
use sledger_import::{self as import};
use sledger_model::{
    grouping::Groupings,
    query::Ledger,
    run::{Run, RunDetail},
};
use sledger_record::{Record, frame, frame::Frames};
use sledger_server::{self as serve, Item, Request};
use sledger_store as store;
use sledger_store::View;
use sledger_wire::{
    Address, Authority, Method, Munge, Socket,
    handshake::{Caller, Purpose, Server},
};

use super::runs;

fn sequence<T: for<'a> Decode<'a, ()>>(input: &[u8]) -> impl Iterator<Item = T> {
    let mut decoder = Decoder::new(input);
    iter::from_fn(move || decoder.decode().ok())
}

/// As frames, and since hardly any change passes a checksum, also as one record's CBOR after another.
pub fn records(input: &[u8], _: &Path) {
    let framed = Frames::new(input).flatten().flatten();
    let records = Vec::from_iter(framed.chain(sequence(input)).chain(Record::keeping_all_of(input)));
    for record in &records {
        let frame = frame::encode(record).expect("it is far below the limit");
        assert_eq!(Frames::new(&frame[..]).flatten().flatten().next().as_ref(), Some(record));
    }
    if !records.is_empty() {
        runs::store_and_report(records);
    }
}

/// What lies under the checksums. A store that is imported may come from anyone.
pub fn stored(input: &[u8], _: &Path) {
    if let Some(cells) = packing::unpack(input) {
        assert!(packing::unpack(&packing::pack(&cells)).is_some_and(|again| again.numbers == cells.numbers));
    }
    store::records_in(input).into_iter().for_each(runs::show_alone);
    if let Ok((mut run, _)) = minicbor::decode::<(Run, u64)>(input) {
        run.forget_the_impossible();
        runs::show(&RunDetail { run, ..RunDetail::default() });
    }
}

fn patience() -> Instant {
    Instant::now() + Duration::from_secs(60)
}

/// The input is all that the other side ever says: to a server, to a client, and in a channel.
pub fn handshake(input: &[u8], scratch: &Path) {
    let (mut client, served) = UnixStream::pair().expect("a pair of sockets can be made");
    client.write_all(input).and_then(|()| client.shutdown(Shutdown::Write)).expect("the socket has room");
    let authority = Authority { methods: vec![Method::Munge], munge: Munge::default() };
    let _ = Caller::identify(&mut Socket::unix(served, patience()), &authority);

    let path = scratch.join("socket");
    let _ = fs::remove_file(&path);
    let listener = UnixListener::bind(&path).expect("a socket can be made");
    let server = Server { address: Address::Unix(path), munge: Munge::default(), trusted_uids: Vec::new() };
    thread::scope(|scope| {
        scope.spawn(|| {
            let mut posing = listener.accept().expect("the client calls").0;
            let _ = posing.write_all(input).and_then(|()| posing.shutdown(Shutdown::Write));
            let _ = posing.read_to_end(&mut Vec::new());
        });
        if let Ok(mut channel) = server.connect(Purpose::Query, patience()) {
            assert!(channel.receive::<ByteVec>(1 << 20).is_err(), "a message passed without the key");
        }
    });
}

/// As a request, which is answered, and as an answer's items.
pub fn protocol(input: &[u8], _: &Path) {
    static VIEW: LazyLock<View> = LazyLock::new(|| {
        runs::stored(sequence(include_bytes!("../../../tests/fuzz/records/varied.cbor")).collect())
    });
    if let Ok(mut request) = minicbor::decode::<Request>(input)
        && serve::check(&mut request).is_ok()
    {
        let _ = match request {
            Request::Runs(query) | Request::Details(query) => {
                VIEW.scan_details(&query, &mut |_| Ok(())).map(drop)
            }
            Request::Groups(filter, groupings) => VIEW
                .group(&filter, &Groupings { most_groups: Some(serve::MOST_GROUPS), ..groupings })
                .map(drop),
            Request::Wait(query) => VIEW.likely_wait(&query).map(drop),
            Request::Facts(query) => VIEW.facts(&query).map(drop),
            Request::Books(query) => VIEW.books(&query).map(drop),
            Request::Book(_)
            | Request::Tariff
            | Request::Tokens(_)
            | Request::Tree
            | Request::Budgets { .. }
            | Request::WantDigests(_) => Ok(()),
        };
    }
    for item in sequence::<Item>(input) {
        match item {
            Item::Run(_, run) => runs::show(&RunDetail { run: run.into_owned(), ..RunDetail::default() }),
            Item::Detail(_, detail) => runs::show(&detail),
            _ => {}
        }
    }
}

pub fn darshan(input: &[u8], scratch: &Path) {
    let _ = import::darshan::read(input).map(|log| log.profiles());
    import::darshan::points::read_files(&[&super::written(scratch, "heron_sim_n4.darshan", input)], false);
}
