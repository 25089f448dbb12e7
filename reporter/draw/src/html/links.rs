//! Where a figure leads in the portal. A URL's parameters are the command's long options, so each view can also name
//! the command and the file that give its figures. A mailed page has no links.

use sledger_model::{key::Key, run::Run, table::human::printable};
use sledger_record::State;

/// The options that take no value, those that a command takes without a name, and those that only pages have.
const FLAGS: [&str; 9] =
    ["me", "arrays", "billing", "budgets", "compare", "nodes", "steps", "timeline", "waits"];
const NAMELESS: [&str; 2] = ["id", "log"];
const OF_PAGES: [&str; 1] = ["period"];

/// Each name once, and none with an empty value, which is how a form sends a field that was left alone.
#[derive(Clone, Debug, Default)]
pub struct Params(Vec<(String, String)>);

impl Params {
    pub fn parse(query: &str) -> Self {
        let pairs = form_urlencoded::parse(query.as_bytes());
        let is_off = |name: &str, value: &str| FLAGS.contains(&name) && ["0", "false", "no"].contains(&value);
        pairs
            .filter(|(name, value)| !is_off(name, value))
            .fold(Self::default(), |all, (name, value)| all.with(&name, value.trim()))
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.iter().find(|(own, _)| *own == name).map(|(_, value)| value)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }

    pub fn with(self, name: &str, value: impl ToString) -> Self {
        let (mut all, value) = (self.without(&[name]), value.to_string());
        all.0.extend((!value.is_empty()).then(|| (name.to_owned(), value)));
        all
    }

    pub fn without(mut self, names: &[&str]) -> Self {
        self.0.retain(|(name, _)| !names.contains(&name.as_str()));
        self
    }

    pub fn only(mut self, names: &[&str]) -> Self {
        self.0.retain(|(name, _)| names.contains(&name.as_str()));
        self
    }

    /// As a command takes them.
    pub fn words(&self) -> Vec<String> {
        let words = |(name, value): (&str, &str)| match name {
            _ if OF_PAGES.contains(&name) => Vec::new(),
            _ if NAMELESS.contains(&name) => vec![value.into()],
            _ if FLAGS.contains(&name) => vec![format!("--{name}")],
            _ if value.starts_with('-') && name != "sort" => vec![format!("--{name}={value}")],
            _ => vec![format!("--{name}"), value.into()],
        };
        self.iter().flat_map(words).collect()
    }
}

pub fn url(base: &str, path: &str, params: &Params) -> String {
    let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(params.iter()).finish();
    format!("{base}/{path}{}{query}", if query.is_empty() { "" } else { "?" })
}

/// The figures of a section, elsewhere.
pub struct Export {
    pub label: &'static str,
    pub command: String,
    pub csv: Option<String>,
}

impl Export {
    pub fn link_text(&self) -> String {
        if self.label.is_empty() { "CSV".into() } else { format!("CSV of {}", self.label) }
    }
}

#[derive(Clone, Default)]
pub struct Links {
    /// `None` for a page that leads nowhere.
    base: Option<String>,
    /// Which jobs the page is about.
    scope: Params,
    /// The options that name the portal's source and zone.
    source: Vec<String>,
}

impl Links {
    pub fn new(base: &str, scope: Params, source: &[String]) -> Self {
        Self { base: Some(base.into()), scope, source: source.into() }
    }

    pub fn scope(&self) -> &Params {
        &self.scope
    }

    pub fn within(&self, scope: Params) -> Self {
        Self { scope, ..self.clone() }
    }

    pub fn with(&self, name: &str, value: impl ToString) -> Self {
        self.within(self.scope.clone().with(name, value))
    }

    pub fn only(&self, names: &[&str]) -> Self {
        self.within(self.scope.clone().only(names))
    }

    pub fn of_period(&self) -> Self {
        self.only(&["since", "until", "period"])
    }

    /// Of those jobs, the ones for which this holds.
    pub fn such_that(&self, condition: &str) -> Self {
        match self.scope.get("where") {
            Some(earlier) => self.with("where", format!("({earlier}) and ({condition})")),
            None => self.with("where", condition),
        }
    }

    /// By their last state. Within a period, `--state` would also take those that were in it at some time.
    pub fn in_states(&self, states: &[State]) -> Self {
        let names = states.iter().map(|state| state.name());
        let is_alike = self.scope.get("until").or(self.scope.get("state")).is_none()
            && states.iter().all(|state| state.is_finished());
        match is_alike {
            true => self.with("state", Vec::from_iter(names).join(",")),
            false => self.such_that(&format!(
                "state in ({})",
                Vec::from_iter(names.map(|it| format!("'{it}'"))).join(", ")
            )),
        }
    }

    pub fn failed(&self) -> Self {
        self.in_states(&Vec::from_iter(State::all().filter(|state| state.is_failure())))
    }

    /// Those of one group.
    pub fn labelled(&self, key: Key, label: Option<&str>) -> Self {
        let field = if key == Key::SlurmName { "name" } else { key.heading().name };
        let Some(label) = label else {
            return self
                .such_that(&format!("{} is unknown", if key == Key::Node { "node_list" } else { field }));
        };
        // In an option these would make a list or a pattern, or be trimmed.
        let is_plain = !label.contains([',', '*', '?']) && label.trim() == label && !label.is_empty();
        match (key, ['\'', '"'].into_iter().find(|quote| !label.contains(*quote))) {
            (Key::Node, _) => self.with("nodelist", label),
            (Key::State, _) => self.in_states(label.parse().ok().as_slice()),
            (Key::GpuType, _) => self.such_that(&format!("gpu_type ~ '*{}*'", label.replace('\'', "?"))),
            (_, Some(quote)) if !is_plain || matches!(key, Key::Rule | Key::Program) => {
                self.such_that(&format!("{field} = {quote}{label}{quote}"))
            }
            _ => self.with(field, label),
        }
    }

    /// Those that advice takes for runs of this job or rule, and some whose names begin alike.
    pub fn recurring(&self, name: &str) -> Self {
        if let Some((name, program)) = sledger_model::recurring::split_nameless(name) {
            return self.labelled(Key::Name, Some(name)).labelled(Key::Program, Some(program));
        }
        let stem = name.split(['.', '#']).next().unwrap_or_default().replace(['\'', '*'], "?");
        self.such_that(&format!("name ~ '{stem}*' or rule ~ '{stem}*'"))
    }

    pub fn page(&self, path: &str) -> Option<String> {
        Some(url(self.base.as_ref()?, path, &self.scope))
    }

    pub fn jobs(&self) -> Option<String> {
        self.page("jobs")
    }

    pub fn account(&self, name: &str) -> Option<String> {
        self.of_period().with("under", name).page("accounts")
    }

    /// Slurm gives an id out again, so the link also says which run is meant.
    pub fn run(&self, run: &Run) -> Option<String> {
        self.job(&id_of(run), run)
    }

    /// To the array or the heterogeneous job that the run is part of.
    pub fn whole_of(&self, run: &Run) -> Option<String> {
        self.job(&run.id.lead().to_string(), run)
    }

    fn job(&self, id: &str, run: &Run) -> Option<String> {
        let params =
            Params::default().with("run", run.first_seen().map_or(String::new(), |time| time.0.to_string()));
        let params = params.with("cluster", run.association.cluster.as_deref().unwrap_or_default());
        self.within(params).page(&format!("jobs/{id}"))
    }

    /// Of a command about these jobs.
    pub fn with_options(&self, options: &str) -> Params {
        let params =
            self.scope.iter().fold(Params::parse(options), |all, (name, value)| all.with(name, value));
        params.without(&OF_PAGES)
    }

    /// `options` are the command's own, as in a URL: `by=user&sort=-cost`.
    pub fn export(&self, command: &str, options: &str) -> Option<Export> {
        let params = self.with_options(options);

        let words = params.words().into_iter().chain(self.source.clone()).map(|word| shell_word(&word));
        Some(Export {
            label: "",
            command: words.fold(format!("sledger {command}"), |line, word| line + " " + &word),
            csv: Some(url(self.base.as_ref()?, &format!("csv/{command}.csv"), &params)),
        })
    }
}

/// What selects the run's job or task. Tasks that have not started have no id but their array's.
pub fn id_of(run: &Run) -> String {
    match run.id.member() {
        Some(_) => run.id.to_string(),
        None => run.id.lead().to_string(),
    }
}

pub fn shell_word(word: &str) -> String {
    shlex::try_quote(&printable(word)).map(String::from).unwrap_or_default()
}
