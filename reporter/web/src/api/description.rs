//! The OpenAPI description. Its parameters come from the commands' options, and its fields from the table of fields.

use std::ops::RangeInclusive;

use clap::{Arg, ArgAction, builder::ValueParser, error::ErrorKind, value_parser};
use serde_json::{Map, Value, json};
use sledger_model::{fields, run::Run, table::Field};

use super::{
    V1,
    parameters::{OFFSET, OFFSETS, PAGE_SIZE, PAGE_SIZES, USUAL_PAGE_SIZE, ZONE, name_of},
};
use crate::reports::{REPORTS, Report};

const ABOUT: &str = "Each route gives the rows of the sledger command of its name, and takes that command's long \
    options. It shows what the token's maker may see, and changes nothing. Figures are in base units, and one that is \
    unknown is null. A value that a command would refuse, such as a time that is none, gets status 400.";

const FAILURES: [(&str, &str); 8] = [
    ("400", "A parameter is wrong, or the answer would be too large"),
    ("401", "The token is missing, unknown, revoked or expired"),
    ("403", "This is not for the user to see"),
    ("404", "There is no such job, account or run that the user may see"),
    ("414", "The URL is over 8 KiB"),
    ("429", "The user has too many requests under way"),
    ("500", "The portal has failed"),
    ("503", "The ledger is not answering, or took over 30 seconds"),
];

pub fn of(base: &str) -> Value {
    let paths = REPORTS.iter().map(|report| (format!("/{}", report.name), json!({"get": operation(report)})));
    let caveats = json!({"type": "array", "items": schema("Caveat")});
    let page = |row: &str| {
        let next = "The path and query of the next page, or null on the last";
        json!({"type": "object", "required": ["rows", "caveats", "next"], "properties": {
            "rows": {"type": "array", "items": schema(row)},
            "caveats": caveats,
            "next": {"type": ["string", "null"], "description": next},
        }})
    };
    json!({
        "openapi": "3.1.0",
        "info": {"title": "slurm-ledger", "version": env!("CARGO_PKG_VERSION"), "description": ABOUT},
        "servers": [{"url": format!("{base}/{}", V1.trim_end_matches('/'))}],
        "security": [{"token": []}],
        "paths": Map::from_iter(paths),
        "components": {
            "securitySchemes": {
                "token": {"type": "http", "scheme": "bearer", "description": "From `sledger token create`"},
            },
            "schemas": {
                "Page": page("Row"),
                "PageOfRuns": page("Run"),
                "Row": {"type": "object", "description": "The members are the columns of the command's CSV"},
                "Run": {"type": "object", "properties": fields_of_runs()},
                "Caveat": {"type": "object", "required": ["kind", "text"], "properties": {
                    "kind": {"type": "string", "description": "A word for programs, such as pruned, damaged or provisional"},
                    "text": {"type": "string"},
                }},
                "Failure": {"type": "object", "required": ["error", "caveats"], "properties": {
                    "error": {"type": "string"},
                    "parameter": {"type": ["string", "null"], "description": "The one that is wrong"},
                    "caveats": caveats,
                }},
            },
        },
    })
}

fn schema(name: &str) -> Value {
    json!({"$ref": format!("#/components/schemas/{name}")})
}

fn operation(report: &Report) -> Value {
    let response = |about: &str, body: &str| json!({"description": about, "content": {"application/json": {"schema": schema(body)}}});
    let page = if ["jobs", "top"].contains(&report.name) { "PageOfRuns" } else { "Page" };
    let failures = FAILURES.map(|(status, about)| (status.to_owned(), response(about, "Failure")));
    let responses = [("200".to_owned(), response("A page of rows", page))].into_iter().chain(failures);

    let mut command = (report.options)();
    command.build();
    let options = command.get_arguments().filter(|option| option.get_id() != "help");
    let mut parameters = Vec::from_iter(options.map(|option| of_option(&command, option)));
    if report.is_of_workflow() {
        parameters.push(parameter("run", "Snakemake's \"SLURM run ID\". This or log is needed", text()));
        parameters.push(parameter(
            "log",
            "A log's whole path, on a personal portal and with its own secret",
            text(),
        ));
    }
    let mut page_size = whole_number(PAGE_SIZES);
    page_size["default"] = USUAL_PAGE_SIZE.into();
    parameters.extend([
        parameter(
            ZONE,
            "The time zone for reading, printing and grouping times, such as Europe/Berlin",
            text(),
        ),
        parameter(OFFSET, "How many rows to skip", whole_number(OFFSETS)),
        parameter(PAGE_SIZE, "The most rows on a page. A page also ends after 16 MiB", page_size),
    ]);
    json!({
        "operationId": report.name,
        "summary": report.about,
        "parameters": parameters,
        "responses": Map::from_iter(responses),
    })
}

fn parameter(name: &str, about: &str, schema: Value) -> Value {
    json!({"name": name, "in": "query", "description": about, "schema": schema})
}

fn text() -> Value {
    json!({"type": "string", "minLength": 1})
}

fn whole_number(range: RangeInclusive<u64>) -> Value {
    json!({"type": "integer", "minimum": range.start(), "maximum": range.end()})
}

fn of_option(command: &clap::Command, option: &Arg) -> Value {
    let (name, choices) = (name_of(option), option.get_possible_values());
    let choices = Vec::from_iter(choices.iter().filter(|it| !it.is_hide_set()).map(|it| it.get_name()));
    let counts: [(ValueParser, u64); 3] = [
        (value_parser!(u32).into(), u32::MAX.into()),
        (value_parser!(u64).into(), u64::MAX),
        (value_parser!(usize).into(), u64::MAX),
    ];
    let most = counts.iter().find(|(parser, _)| parser.type_id() == option.get_value_parser().type_id());
    let refuses_zero = || {
        let parsed = command.clone().try_get_matches_from([format!("--{name}=0")]);
        parsed.is_err_and(|error| error.kind() == ErrorKind::ValueValidation)
    };
    let one = match most {
        _ if !option.get_action().takes_values() => json!({"type": "boolean"}),
        _ if !choices.is_empty() => json!({"type": "string", "enum": choices}),
        Some((_, most)) => whole_number(u64::from(refuses_zero())..=*most),
        None => text(),
    };
    let is_list = matches!(option.get_action(), ArgAction::Append);
    let schema = if is_list { json!({"type": "array", "items": one}) } else { one };
    let mut parameter =
        parameter(&name, &option.get_help().map(ToString::to_string).unwrap_or_default(), schema);
    parameter["required"] = option.is_positional().into();
    parameter
}

/// A row has those that were asked for.
fn fields_of_runs() -> Map<String, Value> {
    let describe = |field: &Field<Run>| {
        let help = field.help;
        let schema = match field.read.kind().unit() {
            "text" => json!({"type": ["string", "null"], "description": help}),
            "time" => json!({"type": ["string", "null"], "format": "date-time", "description": help}),
            "true or false" => json!({"type": ["boolean", "null"], "description": help}),
            unit => json!({"type": ["number", "null"], "description": format!("{help} ({unit})")}),
        };
        (field.heading.name.to_owned(), schema)
    };
    fields::of_run().iter().filter_map(|column| fields::find(column.heading.name)).map(describe).collect()
}
