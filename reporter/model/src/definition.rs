//! How a workflow arrives at its jobs' requests, as far as its logs, sources and profiles tell.

use std::{collections::BTreeMap, path::PathBuf};

use sledger_record::Text;

/// Resources have Snakemake's names, also where the engine is Nextflow.
pub const THREADS: &str = "threads";
pub const MEMORY: &str = "mem_mb";
pub const MEMORY_PER_CPU: &str = "mem_mb_per_cpu";
pub const TIME: &str = "runtime";
pub const SBATCH_OPTIONS: &str = "slurm_extra";

/// A rule's own directive, which hides the option of that name.
pub const RETRIES: &str = "retries";

/// `mem` and `mem_mib` are `mem_mb` in other units, and Snakemake refuses to be given two of them.
pub fn standard_name(resource: &str) -> &str {
    if matches!(resource, "mem" | "mem_mib") { MEMORY } else { resource }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Dialect {
    /// Up to version 7: it takes one profile, which can give a rule only constants.
    OldSnakemake,
    #[default]
    Snakemake,
    Nextflow,
}

/// What a Snakemake log repeats of how it was started, and of each rule's resources.
#[derive(Clone, Debug, Default)]
pub struct Echo {
    pub rules: BTreeMap<Text, BTreeMap<String, String>>,
    pub is_before_8: bool,
    pub has_slurm_executor: bool,
    /// Only the later versions of 9 log this and the Snakefile.
    pub command: Option<String>,
    pub snakefile: Option<PathBuf>,
    pub folder: PathBuf,
}

#[derive(Debug, Default)]
pub struct Definition {
    pub dialect: Dialect,
    /// The engine makes sbatch's options itself, so a resource counts even if the rule has lacked it so far.
    pub calls_sbatch: bool,
    /// The command line sets rules' resources, so Snakemake ignores those of any profile.
    pub overrides_profiles: bool,
    /// `--retries` on the command line, which hides a profile's.
    pub typed_retries: Option<u64>,
    pub rules: BTreeMap<Text, Rule>,
    pub displaced: Displaced,
}

#[derive(Clone, Debug, Default)]
pub struct Rule {
    /// The resources of one of its jobs. Empty if they are not known.
    pub values: BTreeMap<String, String>,
    pub formulas: BTreeMap<String, Formula>,
    /// The resources that earlier advice has set, each with the value that it kept for retries.
    pub advised: BTreeMap<String, Own>,
}

/// What a workflow asks for without advice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Own {
    pub value: u64,
    /// It may raise that with each attempt.
    pub may_grow: bool,
}

impl Rule {
    pub fn has(&self, resource: &str) -> bool {
        self.values.contains_key(resource)
    }

    pub fn number(&self, resource: &str) -> Option<u64> {
        self.values.get(resource)?.parse().ok()
    }
}

/// Where a resource's value comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Formula {
    /// With the number, if it is written as one.
    Constant(Option<u64>),
    /// It may follow the input, the wildcards, the threads or the attempt.
    Computed,
}

/// What Snakemake would no longer read from other profiles once it is given ours, so that ours must repeat it.
#[derive(Debug, Default)]
pub struct Displaced {
    /// The files that it comes from.
    pub sources: Vec<String>,
    /// By rule and resource, with the threads among the resources.
    pub per_rule: BTreeMap<(String, String), String>,
    /// The key by which the profiles give retries, and how many the workflow has without advice.
    pub retries: Option<(&'static str, u64)>,
    /// All other settings, as YAML.
    pub rest: String,
}
