//! The sections that `sledger usage` and `sledger waste` answer. A page's are all worked out in one pass over the runs.

use anyhow::Result;
use sledger_draw::html::{
    Section, figure,
    links::{Export, Links},
    table::chosen,
};
use sledger_features::{
    selection::Selection,
    usage::{self, Breakdown, Sort, Usage, UsageRow, html::Ranking},
    waste,
};
use sledger_model::{key::Key, totals::Totals};

use crate::request_context::{Posed, RequestContext};

/// The file has any number.
const MOST_ROWS: usize = 2000;

#[derive(Clone, Copy)]
pub enum Totalled {
    /// One row, for the headlines.
    Altogether,
    /// For a chart.
    ByDay,
    Usage(Ranked),
    Waste(Ranked),
}

#[derive(Clone, Copy)]
pub struct Ranked {
    /// The section's. `sort_ID` and `rows_ID` in the address change its order and its length.
    pub id: &'static str,
    /// As in a URL.
    pub options: &'static str,
    pub fields: &'static str,
    pub sort: &'static str,
    pub rows: usize,
}

/// The answer to a [`Totalled`].
pub struct Sums {
    pub ranking: Ranking,
    ranked: Option<Ranked>,
    export: Option<Export>,
}

impl Ranked {
    fn param(&self, kind: &str) -> String {
        format!("{kind}_{}", self.id)
    }
}

fn pose(context: &RequestContext, links: &Links, totalled: Totalled) -> Result<Sums> {
    let sorted =
        |ranked: &Ranked| links.with("sort", context.param(&ranked.param("sort")).unwrap_or(ranked.sort));
    let by_key = Sort { by: Err(0), descending: false };
    let of_usage = [UsageRow::columns(), UsageRow::book_columns(false)].concat();
    let (keys, columns, sort, ranked, export) = match totalled {
        Totalled::Altogether => (Vec::new(), chosen(&of_usage, "cpu_hours,cost"), by_key, None, None),
        Totalled::ByDay => (vec![Key::Day], chosen(&of_usage, "cpu_hours"), by_key, None, None),
        Totalled::Usage(ranked) => {
            let Posed { question, export, .. } =
                context.pose::<usage::Question>(&sorted(&ranked), ranked.options)?;
            let sort = question.sort()?.unwrap_or(by_key);
            (question.by.clone(), chosen(&question.columns(), ranked.fields), sort, Some(ranked), export)
        }
        Totalled::Waste(ranked) => {
            let Posed { question, export, .. } =
                context.pose::<waste::Question>(&sorted(&ranked), ranked.options)?;
            (
                question.keys().into(),
                chosen(&waste::columns(), ranked.fields),
                question.sort()?,
                Some(ranked),
                export,
            )
        }
    };
    Ok(Sums { ranking: Ranking { usage: Usage { keys, ..Usage::default() }, columns, sort }, ranked, export })
}

pub fn ask<const N: usize>(
    context: &RequestContext,
    links: &Links,
    each: [Totalled; N],
) -> Result<[Sums; N]> {
    let posed =
        each.into_iter().map(|totalled| pose(context, links, totalled)).collect::<Result<Vec<_>>>()?;
    let (Selection { inquiry, filter, zone }, has_rates) =
        (context.select(links.scope())?, context.has_rates());
    let breakdowns = std::array::from_fn(|place| {
        let Ranking { usage, columns, sort } = &posed[place].ranking;
        Breakdown::for_columns(&usage.keys, &[&columns[..], sort.by.ok().as_slice()].concat(), has_rates)
    });
    let answers: [Usage; N] =
        Usage::gather(&|groupings| inquiry.group(&filter, groupings), breakdowns, &zone)?;
    let mut posed = posed.into_iter();
    Ok(answers.map(|usage| {
        inquiry.caveats.extend(usage.caveats(false));
        let posed = posed.next().expect("there is a question for each answer");
        Sums { ranking: Ranking { usage, ..posed.ranking }, ..posed }
    }))
}

impl Sums {
    pub fn usage(&self) -> &Usage {
        &self.ranking.usage
    }

    pub fn having(self, figure: fn(&Totals) -> Option<f64>) -> Self {
        Self { ranking: self.ranking.having(figure), ..self }
    }

    /// `kind` says what the rows are.
    pub fn section(
        self,
        context: &RequestContext,
        title: &'static str,
        kind: &str,
        links: &Links,
    ) -> Section {
        let Some(ranked) = self.ranked else { return Section::default() };
        let [sort, rows] = ["sort", "rows"].map(|kind| ranked.param(kind));
        let here_with =
            |name: &str, value: &str| Some(format!("{}#{}", context.here_with(name, value)?, ranked.id));
        let (chosen, shows_all) = (context.param(&sort), context.param(&rows).is_some());
        let room = if shows_all { MOST_ROWS } else { ranked.rows };
        let mut table = self.ranking.table(kind, room, chosen.is_none(), links);
        let (key, shown, all) =
            (self.usage().keys[0].heading().name, table.rows.len(), self.usage().rows.len());
        // The first column is called `name`, whatever the key.
        let present = chosen.unwrap_or(ranked.sort).replace(key, "name");
        table = table.sorted_by_links(Some(&present), |head, order| {
            here_with(&sort, &if head.name == "name" { order.replace("name", key) } else { order.into() })
        });
        let more = if all > MOST_ROWS {
            format!("The first {}", figure(MOST_ROWS as f64))
        } else {
            format!("All {}", figure(all as f64))
        };
        (Section::new(ranked.id, title).with_table(table))
            .leading_to(more, here_with(&rows, "all").filter(|_| !shows_all && (1..all).contains(&shown)))
            .exported(self.export)
    }
}
