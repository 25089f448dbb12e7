//! Binds `spank.h`, the public struct that holds the cluster's name, and the lists of a node's GPUs.

use sledger_plugin_build::SlurmSource;

fn main() {
    // A thread that is stuck in a driver outlives the step, so its code must stay after `dlclose`.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
    let items = "spank_(context|get_item|getenv)|slurm_conf_t|slurm_list_(iterator_(create|destroy)|next)";
    SlurmSource::find().bind("sledger_spank.h", &format!("{items}|gres_device_t|shared_dev_info_t"));
}
