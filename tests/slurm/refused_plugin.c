/* A job-completion plugin for Slurm 21.08 that, unlike ours, does nothing about that. */
const char plugin_name[] = "stale";
const char plugin_type[] = "jobcomp/sledger";
const unsigned plugin_version = 21 << 16 | 8 << 8;
