//! For the plugins' build scripts: the Slurm source in `SLURM_SOURCE`, configured or merely unpacked.

use std::{
    env,
    fmt::Display,
    fs,
    path::{Path, PathBuf},
    process,
};

const OLDEST_RELEASE: (u32, u32) = (22, 5);
const NEWEST_RELEASE: (u32, u32) = (26, 5);

const CURE: &str = "Set SLURM_SOURCE to the unpacked source of the very Slurm that `sinfo --version` names, \
                    or run scripts/build, which finds the source of Debian's Slurm by itself.";

pub struct SlurmSource {
    tree: PathBuf,
    /// As in `SLURM_VERSION_NUMBER`.
    version: u32,
}

impl SlurmSource {
    /// Ends the build, saying what to get, unless the source is usable.
    pub fn find() -> Self {
        println!("cargo::rerun-if-env-changed=SLURM_SOURCE");
        // Every plugin has a `plugin_version`, and ours write to theirs.
        println!("cargo::rustc-link-arg-cdylib=-Wl,-Bsymbolic");
        let tree = env::var_os("SLURM_SOURCE").ok_or("SLURM_SOURCE is not set".to_owned());
        tree.and_then(|tree| Self::open(tree.into())).unwrap_or_else(|why| fail(format!("{why}. {CURE}")))
    }

    fn open(tree: PathBuf) -> Result<Self, String> {
        for part in ["META", "slurm/spank.h", "src/slurmctld/slurmctld.h"] {
            if !tree.join(part).is_file() {
                return Err(format!("{} is not Slurm's source, since it has no {part}", tree.display()));
            }
        }
        let meta = tree.join("META");
        println!("cargo::rerun-if-changed={}", meta.display());
        let text = fs::read_to_string(&meta).map_err(|error| format!("{}: {error}", meta.display()))?;
        let number = |key: &str| {
            let value = text.lines().find_map(|line| line.trim().strip_prefix(key)?.trim().parse().ok());
            value.ok_or_else(|| format!("{} has no line \"{key} NUMBER\"", meta.display()))
        };
        let (major, minor, micro): (u32, u32, u32) =
            (number("Major:")?, number("Minor:")?, number("Micro:")?);
        if (major, minor) < OLDEST_RELEASE {
            return Err(format!(
                "{} holds Slurm {major}.{minor:02}, but 22.05 is the oldest",
                tree.display()
            ));
        }
        if (major, minor) > NEWEST_RELEASE {
            println!(
                "cargo::warning=Slurm {major}.{minor:02} is newer than any that this plugin was tried on"
            );
        }
        Ok(Self { tree, version: (major << 16) | (minor << 8) | micro })
    }

    /// The flags that let C include our headers and Slurm's. A configured tree's own headers win.
    pub fn c_flags(&self) -> Vec<String> {
        let folders = [self.tree.clone(), our_headers(), our_headers().join("unconfigured")];
        let includes = folders.iter().map(|folder| format!("-I{}", folder.display()));
        includes.chain([format!("-DSLEDGER_SLURM_VERSION={}", self.version)]).collect()
    }

    /// Writes `$OUT_DIR/bindings.rs`: the items of `include/HEADER` whose names match the pattern
    /// `items`, and `BUILT_FOR_SLURM`, which is the value for `plugin_version`.
    pub fn bind(&self, header: &str, items: &str) {
        println!("cargo::rerun-if-changed={}", our_headers().display());
        let bindings = bindgen::builder()
            .header(our_headers().join(header).to_string_lossy())
            .clang_args(self.c_flags())
            .allowlist_item(items)
            .raw_line(format!("pub const BUILT_FOR_SLURM: u32 = {:#x};", self.version))
            .derive_default(true)
            .generate()
            .unwrap_or_else(|error| fail(format!("cannot read include/{header}: {error}")));
        let out = PathBuf::from(env::var_os("OUT_DIR").unwrap_or_default());
        bindings.write_to_file(out.join("bindings.rs")).unwrap_or_else(|error| fail(error));
    }
}

fn our_headers() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../include")
}

fn fail(message: impl Display) -> ! {
    println!("cargo::error={message}");
    process::exit(0)
}
