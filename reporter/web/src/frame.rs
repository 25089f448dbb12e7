//! A page of the portal, and the files that all its pages share.

use std::sync::LazyLock;

use askama::Template;
use sledger_draw::{
    html,
    html::{Headline, Link, Section},
};

/// Each with its path its type, and its parts: that of every page, and the portal's own.
pub const ASSETS: [(&str, &str, [&str; 2]); 3] = [
    ("portal.css", "text/css; charset=utf-8", [html::STYLE, include_str!("../templates/portal.css")]),
    ("portal.js", "text/javascript; charset=utf-8", [html::SCRIPT, include_str!("../templates/portal.js")]),
    ("icon.svg", "image/svg+xml", ["", include_str!("../templates/icon.svg")]),
];

static EDITION: LazyLock<u32> =
    LazyLock::new(|| crc32fast::hash(ASSETS.map(|(.., parts)| parts.concat()).concat().as_bytes()));

/// What a page is about. The frame around it is the same for all.
#[derive(Default)]
pub struct Content {
    pub title: String,
    /// Beside the title, with its tone.
    pub badge: Option<(String, &'static str)>,
    pub subtitle: String,
    /// What matters most, with its tone.
    pub verdict: Option<(String, &'static str)>,
    pub related: Vec<Link>,
    pub form: Option<Form>,
    pub headlines: Vec<Headline>,
    pub sections: Vec<Section>,
    /// After how many seconds it is fetched again.
    pub refresh: Option<u32>,
}

impl Content {
    pub fn titled(title: &str) -> Self {
        Self { title: html::table::Cell::plain(title).text, ..Self::default() }
    }
}

#[derive(Default)]
pub struct Form {
    pub action: String,
    /// Each with whether it is the present one.
    pub choices: Vec<(Link, bool)>,
    /// The filters in force that no field in sight shows. Each leads to the page without it.
    pub chips: Vec<Link>,
    pub fields: Vec<Field>,
    /// Behind a fold, unless one of them is wrong.
    pub further: Vec<Field>,
    pub hidden: Vec<(String, String)>,
    /// What is wrong, and has no field.
    pub errors: Vec<String>,
}

pub struct Field {
    pub name: &'static str,
    pub label: &'static str,
    pub hint: &'static str,
    pub value: String,
    pub error: Option<String>,
    pub suggestions: Vec<&'static str>,
}

impl Form {
    fn is_unfolded(&self) -> bool {
        self.further.iter().any(|field| field.error.is_some())
    }
}

#[derive(Template)]
#[template(path = "portal.html")]
pub struct Frame<'a> {
    pub base: &'a str,
    /// Each with whether the page belongs to it.
    pub tabs: Vec<(Link, bool)>,
    pub viewer: String,
    pub zone: &'a str,
    pub caveats: Vec<String>,
    /// Whether the content is a message in place of what was asked for.
    pub has_failed: bool,
    pub content: Content,
}

impl Frame<'_> {
    fn asset(&self, name: &str) -> String {
        format!("{}/{name}?{:x}", self.base, *EDITION)
    }
}
