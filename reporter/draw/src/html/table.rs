//! A page's tables.

use jiff::tz::TimeZone;
use sledger_model::{
    fields,
    table::{Column, Heading, Value, human},
};
use sledger_record::State;

use super::figure;

/// A longer name is cut, which bounds the page's size.
const LONGEST_CELL: usize = 120;

/// A page has room for words where a terminal abbreviates.
#[rustfmt::skip]
const TITLES: &[(&str, &str)] = &[
    ("account", "Account"), ("alerts", "Alerts"), ("attempt", "Attempt"), ("cluster", "Cluster"), ("cost", "Cost"),
    ("cpu_efficiency", "CPU efficiency"), ("cpu_hours", "CPU hours"), ("cpu_used_s", "CPU time"), ("cpus", "CPUs"),
    ("cpus_now", "Busy cores"), ("elapsed_s", "Elapsed"), ("end", "Ended"), ("failed", "Failed"),
    ("failed_cpu_hours", "CPU hours lost"), ("failed_jobs", "Failed"), ("gpu_hours", "GPU hours"),
    ("gpu_used_hours", "GPU hours used"), ("failed_gpu_hours", "GPU hours lost"),
    ("expected_failed_jobs", "Expected"), ("outage_reason", "Last outage"),
    ("gpu_utilization", "GPU use"), ("gpu_utilization_now", "GPU use now"), ("gpus", "GPUs"), ("job_id", "Job"),
    ("jobs", "Jobs"), ("max_elapsed_s", "Longest"), ("max_mem_bytes", "Memory asked"),
    ("max_peak_mem_bytes", "Highest peak"), ("median_elapsed_s", "Median time"), ("median_wait_s", "Median wait"),
    ("mem_bytes", "Memory"), ("mem_efficiency", "Memory efficiency"), ("mem_now_bytes", "Memory now"),
    ("name", "Name"), ("node", "Node"), ("node_list", "Nodes"), ("partition", "Partition"),
    ("peak_mem_bytes", "Peak memory"), ("read_bytes", "Read"), ("reason", "Reason"), ("rule", "Rule"),
    ("start", "Started"), ("state", "State"), ("step", "Step"), ("step_tasks", "Tasks"), ("submit", "Submitted"),
    ("time_left_s", "Time left"), ("try", "Try"), ("unused_cpu_hours", "Unused CPU hours"),
    ("unused_gpu_hours", "Idle GPU hours"), ("unused_mem_gib_hours", "Unused GiB hours"), ("user", "User"),
    ("wait_median_s", "Median wait"), ("wait_p90_s", "90th percentile"), ("wait_s", "Waited"), ("why", "Why"),
    ("wildcards", "Wildcards"), ("write_bytes", "Written"), ("users", "Users"), ("new_users", "New users"),
    ("program", "Program"), ("steps", "Steps"), ("gpu_peak_mem_bytes", "Peak memory"), ("sm_activity", "SM activity"),
    ("tensor_activity", "Tensor activity"), ("mem_activity", "Memory activity"), ("throttled_s", "Throttled"),
    ("xids", "Xid errors"), ("wait_hours", "Hours waited"),
];

/// The columns in a comma list, under a page's titles.
pub fn chosen<R>(all: &[Column<R>], list: &str) -> Vec<Column<R>> {
    let retitle = |column: Column<R>| {
        let title = TITLES.iter().find(|(name, _)| *name == column.heading.name);
        column.under(title.map_or(column.heading, |&(name, title)| Heading { name, title }))
    };
    fields::named(all, list).into_iter().map(retitle).collect()
}

#[derive(Default)]
pub struct Table {
    pub caption: String,
    pub headings: Vec<Head>,
    pub rows: Vec<Vec<Cell>>,
    /// Whether the rows have an order that a click must not change: a tree, or one page of a longer list.
    pub is_fixed: bool,
    pub total: Vec<Cell>,
    /// Hidden until another order brings them to the top.
    pub spare_rows: Vec<Vec<Cell>>,
}

#[derive(Default)]
pub struct Head {
    pub name: &'static str,
    pub title: &'static str,
    pub is_numeric: bool,
    pub is_time: bool,
    /// A phone leaves it out.
    pub is_minor: bool,
    /// To the list as sorted by it.
    pub link: Option<String>,
    /// `ascending` or `descending`.
    pub sorted: Option<&'static str>,
}

#[derive(Default)]
pub struct Cell {
    pub text: String,
    /// What a number sorts by; empty if it is unknown.
    pub order: Option<String>,
    pub link: Option<String>,
    /// The colour of a badge.
    pub tone: Option<&'static str>,
    /// A share, in percent.
    pub gauge: Option<f64>,
}

impl Head {
    pub fn class(&self) -> String {
        let classes =
            [(self.is_numeric, "number"), (self.is_minor, "minor"), (!self.name.is_empty(), self.name)];
        Vec::from_iter(classes.into_iter().filter(|(holds, _)| *holds).map(|(_, class)| class)).join(" ")
    }
}

impl Cell {
    pub fn plain(text: &str) -> Self {
        Self { text: shortened(human::printable(text).into_owned()), ..Self::default() }
    }

    pub fn of(name: &str, value: &Value, text: String) -> Self {
        let state = if let ("state", Value::Text(state)) = (name, value) { state.parse().ok() } else { None };
        Self {
            text: state.map_or(text, state_in_words),
            order: value.number().map(|number| number.to_string()),
            link: None,
            tone: state.map(tone).or((name == "alerts" && *value != Value::Unknown).then_some("warn")),
            gauge: if let Value::Fraction(share) = value {
                Some((share * 100.0).clamp(0.0, 100.0).round())
            } else {
                None
            },
        }
    }
}

pub fn tone(state: State) -> &'static str {
    match state {
        State::Completed => "good",
        State::Running => "live",
        State::Pending | State::Suspended => "warn",
        _ if state.is_failure() => "bad",
        _ => "plain",
    }
}

/// `Out of memory`
pub fn state_in_words(state: State) -> String {
    let (first, rest) = state.name().split_at(1);
    first.to_owned() + &rest.to_lowercase().replace('_', " ")
}

impl Table {
    /// Leaves out the columns in which no row has a value.
    pub fn new<R>(caption: impl Into<Caption>, columns: &[Column<R>], rows: &[R], zone: &TimeZone) -> Self {
        Self::spelt(caption, columns, rows, |_, value| text(value, zone))
    }

    /// `spell` gives a cell's text from its column's name and its value.
    pub fn spelt<R>(
        caption: impl Into<Caption>,
        columns: &[Column<R>],
        rows: &[R],
        spell: impl Fn(&str, &Value) -> String,
    ) -> Self {
        let columns = fields::with_values(columns.to_vec(), rows);
        let head = |column: &Column<R>| Head {
            name: column.heading.name,
            title: column.heading.title,
            is_numeric: rows.iter().any(|row| column.of(row).is_numeric()),
            is_time: rows.iter().any(|row| matches!(column.of(row), Value::Time(_))),
            ..Head::default()
        };
        let cell = |column: &Column<R>, row| {
            let (name, value) = (column.heading.name, column.of(row));
            Cell::of(name, &value, spell(name, &value))
        };
        let Caption { text, is_cut } = caption.into();
        Self {
            caption: text,
            is_fixed: is_cut,
            headings: columns.iter().map(head).collect(),
            rows: rows.iter().map(|row| columns.iter().map(|column| cell(column, row)).collect()).collect(),
            ..Self::default()
        }
    }

    /// Those of one column, if the table has it.
    pub fn cells(&mut self, name: &str) -> impl Iterator<Item = &mut Cell> {
        let place = self.headings.iter().position(|head| head.name == name);
        self.rows.iter_mut().filter_map(move |row| row.get_mut(place?))
    }

    /// Takes a link for each row. Zero and unknown lead nowhere.
    pub fn linking(mut self, name: &str, links: impl Iterator<Item = Option<String>>) -> Self {
        let is_none = |cell: &Cell| cell.order.as_deref() == Some("0") || cell.text == human::UNKNOWN;
        self.cells(name).zip(links).for_each(|(cell, link)| cell.link = link.filter(|_| !is_none(cell)));
        self
    }

    /// Puts a column of texts in front.
    pub fn led_by(mut self, title: &'static str, cells: impl Iterator<Item = Cell>) -> Self {
        self.headings.insert(0, Head { name: "name", title, ..Head::default() });
        self.rows.iter_mut().zip(cells).for_each(|(row, cell)| row.insert(0, cell));
        self
    }

    /// Makes each heading a link to the whole list in its order. `present` is a field, after a minus if it descends.
    pub fn sorted_by_links(
        mut self,
        present: Option<&str>,
        link: impl Fn(&Head, &str) -> Option<String>,
    ) -> Self {
        for head in &mut self.headings {
            let descends = present
                .filter(|sort| sort.trim_start_matches('-') == head.name)
                .map(|sort| sort.starts_with('-'));
            // A first click puts the largest figures first, or texts in their order, and a second turns that around.
            let will_descend = descends.map_or(head.is_numeric || head.is_time, |descends| !descends);
            head.sorted = descends.map(|descends| if descends { "descending" } else { "ascending" });
            head.is_minor &= descends.is_none();
            head.link = link(head, &format!("{}{}", if will_descend { "-" } else { "" }, head.name));
        }
        Self { is_fixed: true, ..self }
    }

    /// Names the columns that a phone keeps.
    pub fn on_phones(mut self, list: &str) -> Self {
        self.headings
            .iter_mut()
            .for_each(|head| head.is_minor = list.split(',').all(|name| name != head.name));
        self
    }
}

pub fn text(value: &Value, zone: &TimeZone) -> String {
    match value {
        Value::Count(count) => figure(*count as f64),
        _ => shortened(human::value(value, zone)),
    }
}

pub fn shortened(text: String) -> String {
    match text.char_indices().nth(LONGEST_CELL) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text,
    }
}

pub struct Caption {
    pub text: String,
    /// Sorting only the rows that were kept would rank them wrongly, so such a table does not offer it.
    pub is_cut: bool,
}

impl From<&str> for Caption {
    fn from(text: &str) -> Self {
        Self { text: text.into(), is_cut: false }
    }
}

/// Keeps the first rows, and gives a caption that says so.
pub fn largest<R>(kind: &str, room: usize, rows: &mut Vec<R>) -> Caption {
    let all = rows.len();
    rows.truncate(room);
    match all > room {
        true => Caption { text: format!("{kind}: the first {room} of {}", figure(all as f64)), is_cut: true },
        false => kind.into(),
    }
}
