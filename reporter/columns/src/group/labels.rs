//! Numbers the groups of one thread as they turn up, one split at a time.

use rustc_hash::FxHashMap;
use sledger_model::table::Kind;
use sledger_record::Text;

use crate::cells::{Cells, UNKNOWN};

/// One split's labels, and the groups that it makes of those before it.
#[derive(Default)]
pub struct Level {
    /// The label 0 is unknown, and the others are these.
    texts: Vec<Text>,
    of_text: FxHashMap<Text, u32>,
    of_number: FxHashMap<i64, u32>,
    /// Each group's parent and label. At the first level, a group's number is its label's.
    groups: Vec<(u32, u32)>,
    of_pair: FxHashMap<(u32, u32), u32>,
    is_first: bool,
    text_bytes: usize,
}

impl Level {
    pub fn new(is_first: bool) -> Self {
        Self { is_first, ..Self::default() }
    }

    pub fn label(&mut self, text: Option<&str>) -> u32 {
        let Some(text) = text else { return 0 };
        self.of_text.get(text).copied().unwrap_or_else(|| {
            self.text_bytes += text.len();
            self.texts.push(text.into());
            self.of_text.insert(text.into(), self.texts.len() as u32);
            self.texts.len() as u32
        })
    }

    /// In the order of the labels.
    pub fn texts(&self) -> impl Iterator<Item = Option<&str>> {
        [None].into_iter().chain(self.texts.iter().map(|text| Some(text.as_str())))
    }

    #[inline]
    pub fn group(&mut self, parent: u32, label: u32) -> u32 {
        if self.is_first {
            return label;
        }
        *self.of_pair.entry((parent, label)).or_insert_with(|| {
            self.groups.push((parent, label));
            self.groups.len() as u32 - 1
        })
    }

    /// Splits each row's group by its cell.
    pub fn split<'a>(&mut self, cells: &Cells, kind: Kind, rows: impl Iterator<Item = (u32, &'a mut u32)>) {
        const UNSEEN: u32 = u32::MAX;
        // Small numbers, such as a histogram's classes, are spared the hashing too.
        let is_text = kind == Kind::Text;
        let mut of_code = vec![UNSEEN; if is_text { cells.texts.count() } else { 64 }];
        // Neighbours are often alike, as an array's tasks are.
        let mut last = None;
        for (row, group) in rows {
            let (parent, number) = (*group, cells.numbers[row as usize]);
            let label = match of_code.get_mut(number as usize) {
                Some(label) => {
                    if *label == UNSEEN {
                        *label = if is_text {
                            self.label(cells.texts.get(number))
                        } else {
                            self.label_of_number(number)
                        };
                    }
                    *label
                }
                None if number == UNKNOWN || is_text => 0,
                None => self.label_of_number(number),
            };
            *group = match last {
                _ if self.is_first => label,
                Some((pair, same)) if pair == (parent, label) => same,
                _ => last.insert(((parent, label), self.group(parent, label))).1,
            };
        }
    }

    fn label_of_number(&mut self, number: i64) -> u32 {
        self.of_number.get(&number).copied().unwrap_or_else(|| {
            let label = self.label(Some(&number.to_string()));
            self.of_number.insert(number, label);
            label
        })
    }

    pub fn count(&self) -> usize {
        if self.is_first { self.texts.len() + 1 } else { self.groups.len() }
    }

    /// Of the texts, which have no bound on their length. Each is held twice.
    pub fn bytes(&self) -> usize {
        2 * self.text_bytes
    }

    #[inline]
    pub fn parent(&self, group: u32) -> u32 {
        if self.is_first { 0 } else { self.groups[group as usize].0 }
    }

    /// A group's parent and label.
    pub fn origin(&self, group: u32) -> (u32, Option<Text>) {
        let (parent, label) = if self.is_first { (0, group) } else { self.groups[group as usize] };
        (parent, label.checked_sub(1).map(|label| self.texts[label as usize].clone()))
    }
}
