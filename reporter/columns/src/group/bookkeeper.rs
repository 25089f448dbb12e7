//! Keeps the books of one thread's groups. Costs stay exact here, apart for each owner and month.

use anyhow::Result;
use sledger_model::{
    books::{
        Books,
        amount::Exact,
        summed::{self, Alike},
        tariff::{Resource, Tariff, cut_at_moves},
    },
    charging::{Holding, Part, Terms},
    fields::inner,
    grouping::Groupings,
};
use sledger_record::Text;

use super::{
    holdings::Holdings,
    lines::{Line, Lines},
    owners::Owners,
    pieces::Splitter,
    sums::{Inputs, Piece, Pieces},
};
use crate::{catalog::ColumnId, chunk::Chunk, terms::KnownTerms};

/// What these take at the most, which is when the threads' books are joined.
const BYTES_A_GROUP: usize = 900;
const BYTES_A_CHARGE: usize = 300;
const BYTES_A_LINE: usize = 160;
const BYTES_AN_OWNER: usize = 200;
const BYTES_A_SCOPE: usize = 500;

/// The ids count up from 1, so no sound store comes near this.
const MOST_ASSOCIATIONS: usize = 1 << 23;
const UNSEEN: (u32, u32) = (u32::MAX, u32::MAX);

pub struct Bookkeeper<'a> {
    tariff: &'a Tariff,
    lumps_rates: bool,
    /// By the group's number.
    pub books: Vec<Books>,
    /// Also by the group's number, if they are split by nodes: the costs of runs that have ended, and of the others.
    pub costs: Vec<[Exact; 2]>,
    /// How many all the books have.
    charges: usize,
    pub lines: Lines,
    pub owners: Owners,
    /// By the owner's number.
    moves: Vec<&'a [i64]>,
    /// It is lent out while a chunk is entered.
    terms: Option<KnownTerms<'a>>,
    /// By an association's id: the numbers of an owner and a scope. This spares most chunks the reading of their texts.
    of_association: Vec<(u32, u32)>,
    /// Each one's beginning and end, in order.
    months: Vec<(i64, i64)>,
}

impl<'a> Bookkeeper<'a> {
    pub fn new(groupings: &'a Groupings) -> Self {
        Self {
            tariff: &groupings.pricing.tariff,
            lumps_rates: groupings.lumps_rates,
            books: Vec::new(),
            costs: Vec::new(),
            charges: 0,
            lines: Lines::default(),
            owners: Owners::default(),
            moves: Vec::new(),
            terms: None,
            of_association: Vec::new(),
            months: Vec::new(),
        }
    }

    pub fn bytes(&self, groups: usize) -> usize {
        groups * BYTES_A_GROUP
            + self.charges * BYTES_A_CHARGE
            + self.lines.each.len() * BYTES_A_LINE
            + self.owners.count() * BYTES_AN_OWNER
            + size_of_val(&self.of_association[..])
            + self.terms.as_ref().map_or(0, KnownTerms::count) * BYTES_A_SCOPE
    }

    pub fn enter(
        &mut self,
        chunk: &Chunk,
        inputs: &Inputs,
        pieces: &Pieces,
        splitter: &Splitter,
    ) -> Result<()> {
        let (groups, level_of_nodes) = (splitter.groups(), splitter.level_of_nodes());
        self.books.resize(groups, Books::lumping(self.lumps_rates));
        self.costs.resize_with(if level_of_nodes.is_some() { groups } else { 0 }, Default::default);
        let numbers = |name| chunk.numbers(ColumnId::named(name)?);
        let (billing, node_joules, gpu_joules) =
            (numbers("billing")?, numbers("energy_j")?, numbers("gpu_energy_j")?);
        let cpu_joules = numbers("cpu_energy_j")?;
        // Without rates, most runs need no more than this.
        let mut others = Vec::new();
        for piece in pieces.each.iter().filter(|_| !self.tariff.has_rates()) {
            let (row, facts) = (piece.row as usize, inputs.facts(piece.row));
            match facts.elapsed.filter(|_| {
                pieces.share(piece).is_none()
                    && node_joules[row].max(gpu_joules[row]).max(cpu_joules[row]) < 0
            }) {
                Some(elapsed) => {
                    let held = [facts.cpus, facts.gpus, billing[row].try_into().ok()];
                    self.books[piece.group as usize].enter_plain(elapsed, held)
                }
                None => others.push(*piece),
            }
        }
        let others = if self.tariff.has_rates() { &pieces.each } else { &others };
        if others.is_empty() {
            return Ok(());
        }
        let holdings = Holdings::read(chunk, self.tariff)?;
        let (associations, active_until) = (numbers(inner::ASSOCIATION)?, numbers(inner::ACTIVE_UNTIL)?);
        let mut terms = self.terms.take().unwrap_or_else(|| KnownTerms::new(self.tariff));
        let particulars = terms.particulars(chunk)?;
        for piece in others {
            let (row, facts) = (piece.row as usize, inputs.facts(piece.row));
            let run = holdings.of(piece.row, &facts, particulars.is_waived(piece.row));
            let (owner, scope) = self.owner_and_scope(&mut terms, (chunk, piece.row), associations[row])?;
            let group = level_of_nodes.map_or(piece.group, |level| level.parent(piece.group));
            let line = Line { owner, month: 0, group, is_provisional: active_until[row] == i64::MAX };
            self.enter_by_month(
                &run,
                pieces.share(piece).map_or(Part::ALL, |share| share.part),
                (line, piece.group, terms.of(scope, &particulars, (piece.row, facts.gpus.is_some()))),
            );
        }
        self.terms = Some(terms);
        Ok(())
    }

    /// The chunk stands for the sums, all of which begin at `time`. `numbers` are those of the piece's books.
    pub fn enter_summed(
        &mut self,
        (chunk, time): (&Chunk, i64),
        groups: usize,
        pieces: impl Iterator<Item = Result<(Piece, Alike, [u128; summed::NUMBERS])>>,
    ) -> Result<()> {
        self.books.resize(groups, Books::lumping(self.lumps_rates));
        let mut terms = self.terms.take().unwrap_or_else(|| KnownTerms::new(self.tariff));
        let (particulars, month) = (terms.particulars(chunk)?, self.month(time));
        let associations = chunk.numbers(ColumnId::named(inner::ASSOCIATION)?)?;
        for piece in pieces {
            let (Piece { row, group, .. }, alike, numbers) = piece?;
            let (owner, scope) =
                self.owner_and_scope(&mut terms, (chunk, row), associations[row as usize])?;
            let own = terms.of(scope, &particulars, (row, alike.is_known[Resource::Gpu as usize]));
            let books = &mut self.books[group as usize];
            let charges = books.charges.len();
            let cost = books.enter_summed(self.tariff, own, &numbers, alike);
            self.charges += books.charges.len() - charges;
            if cost != Exact::default() {
                let (month, _) = cut_at_moves(month, self.moves[owner as usize], time);
                self.lines.add_of_sums(Line { owner, month, group, is_provisional: false }, cost);
            }
        }
        self.terms = Some(terms);
        Ok(())
    }

    #[inline]
    fn enter_by_month(&mut self, run: &Holding, part: Part, (line, group, terms): (Line, u32, &Terms)) {
        let (start, end) = run.span.filter(|_| self.tariff.has_rates()).unwrap_or((i64::MIN, i64::MAX));
        let (mut from, to) = (part.time[0].max(start), part.time[1].min(end));
        loop {
            let (month, next) = match start {
                i64::MIN => (start, end),
                _ => cut_at_moves(self.month(from), self.moves[line.owner as usize], from),
            };
            let books = &mut self.books[group as usize];
            let charges = books.charges.len();
            let cost = books.enter(self.tariff, terms, run, Part { time: [from, to.min(next)], ..part });
            self.charges += books.charges.len() - charges;
            if cost != Exact::default() {
                if let Some(costs) = self.costs.get_mut(group as usize) {
                    costs[usize::from(line.is_provisional)] += cost;
                }
                self.lines.add(Line { month, ..line }, cost);
            }
            if to <= next {
                return;
            }
            from = next;
        }
    }

    #[inline]
    fn month(&mut self, time: i64) -> (i64, i64) {
        let place = self.months.partition_point(|(_, end)| *end <= time);
        if self.months.get(place).is_none_or(|(start, _)| time < *start) {
            self.months.insert(place, self.tariff.month(time));
        }
        self.months[place]
    }

    #[inline]
    fn owner_and_scope(
        &mut self,
        terms: &mut KnownTerms,
        run: (&Chunk, u32),
        association: i64,
    ) -> Result<(u32, u32)> {
        let known = self.of_association.get(association as usize).filter(|known| **known != UNSEEN);
        known.copied().map_or_else(|| self.look_up(terms, run, association), Ok)
    }

    fn look_up(
        &mut self,
        terms: &mut KnownTerms,
        (chunk, row): (&Chunk, u32),
        association: i64,
    ) -> Result<(u32, u32)> {
        let [account, user] =
            ["account", "user"].map(|name| anyhow::Ok(chunk.cells(ColumnId::named(name)?)?.text(row)));
        let (account, scope) = (account?, terms.scope_of(chunk, row)?);
        let owner = self.owners.number([account, user?]);
        if owner as usize == self.moves.len() {
            self.moves.push(self.tariff.moves_of(account.map(Text::from).as_ref()));
        }
        if let Some(id) = usize::try_from(association).ok().filter(|id| *id < MOST_ASSOCIATIONS) {
            self.of_association.resize(self.of_association.len().max(id + 1), UNSEEN);
            self.of_association[id] = (owner, scope);
        }
        Ok((owner, scope))
    }
}
