//! The words after the plugin's name in plugstack.conf.

use std::path::PathBuf;

const EXAMPLE: &str = "as in: optional spank_sledger.so store=/var/lib/sledger";

#[derive(Debug, PartialEq, Eq)]
pub struct Arguments {
    pub store: PathBuf,
}

impl Arguments {
    /// Gives the mistakes too. A stray word does not stop the recording, as long as the rest will do.
    pub fn parse(words: &[String]) -> (Option<Self>, Vec<String>) {
        let (mut store, mut mistakes) = (None, Vec::new());
        for word in words {
            match word.split_once('=') {
                Some(("store", path)) => store = Some(PathBuf::from(path)),
                _ => mistakes.push(format!("plugstack.conf: unknown argument {word:?}")),
            }
        }
        let store = store.filter(|path| path.is_absolute());
        if store.is_none() {
            mistakes.push(format!("plugstack.conf: store= needs an absolute path, {EXAMPLE}"));
        }
        (store.map(|store| Self { store }), mistakes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> (Option<Arguments>, Vec<String>) {
        Arguments::parse(&line.split_whitespace().map(str::to_owned).collect::<Vec<_>>())
    }

    #[test]
    fn a_stray_word_is_named_but_does_not_stop_the_recording() {
        let (arguments, mistakes) = parse("store=/var/lib/sledger fast");
        assert_eq!(arguments, Some(Arguments { store: "/var/lib/sledger".into() }));
        assert_eq!(mistakes, ["plugstack.conf: unknown argument \"fast\""]);
    }

    #[test]
    fn the_store_must_be_an_absolute_path() {
        for line in ["", "store=", "store=sledger", "stor=/var/lib/sledger"] {
            let (arguments, mistakes) = parse(line);
            assert_eq!(arguments, None, "{line}");
            assert!(mistakes.last().unwrap().contains("store= needs an absolute path"), "{line}");
        }
    }
}
