//! The spellings of one user's name.
//!
//! slurmdbd keeps names in lower case, and a directory may add its domain. The plugins take the directory's spelling.

use minicbor::{Decode, Encode};
use sledger_record::Text;

use crate::fact::Body;

/// Its subject is the old name, and it begins when slurmdbd changed that.
#[derive(Encode, Decode)]
pub struct Renamed {
    #[n(0)]
    pub to: Text,
}

impl Body for Renamed {
    const KIND: &'static str = "user's new name";
}

/// What all spellings share.
pub fn key(name: &str) -> String {
    parts(name).0.to_ascii_lowercase()
}

/// Two people may have names that are this alike, so it gives no rights without a uid.
pub fn is_same(a: &str, b: &str) -> bool {
    let ((a, a_domain), (b, b_domain)) = (parts(a), parts(b));
    a.eq_ignore_ascii_case(b) && a_domain.zip(b_domain).is_none_or(|(a, b)| a.eq_ignore_ascii_case(b))
}

/// Whether slurmdbd would spell it otherwise.
pub fn is_from_directory(name: &str) -> bool {
    name.bytes().any(|byte| byte == b'@' || byte.is_ascii_uppercase())
}

fn parts(name: &str) -> (&str, Option<&str>) {
    name.split_once('@').map_or((name, None), |(user, domain)| (user, Some(domain)))
}
