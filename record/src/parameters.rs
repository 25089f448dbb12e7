//! `JobCompParams` of slurm.conf, which the controller's plugin and the reporter both obey.

pub fn keep_submit_lines(parameters: &str) -> bool {
    !parameters.split(',').any(|word| word.trim().eq_ignore_ascii_case("no_submit_line"))
}
