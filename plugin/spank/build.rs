//! Binds `spank.h`, and the public struct that holds the cluster's name.

use sledger_plugin_build::SlurmSource;

fn main() {
    // A thread that is stuck in a driver outlives the step, so its code must stay after `dlclose`.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
    SlurmSource::find().bind("sledger_spank.h", "spank_(context|get_item|getenv)|slurm_conf_t");
}
