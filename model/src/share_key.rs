//! A share's S3 credentials. The secret key is its token, and the key id follows from that.
//!
//! A signature can only be checked with the token itself, which the broker must not store. So grants hold it masked by the key
//! id, which is never stored either, and which every request brings. Neither a copy of the database nor a signed URL gives the token.

use aws_lc_rs::digest::{SHA256, SHA512, digest};
use base64::{Engine, prelude::BASE64_STANDARD};

use crate::Secret;

pub const BUCKET: &str = "share";
/// Any other is accepted too.
pub const REGION: &str = "us-east-1";

pub fn access_key_id(token: &Secret) -> String {
    let hash = digest(&SHA256, format!("spanlease access key id {}", token.expose()).as_bytes());
    hash.as_ref()[..16].iter().fold("SL".into(), |id, byte| format!("{id}{byte:02X}"))
}

/// A token is shorter than the hash.
fn xor(bytes: &[u8], access_key_id: &str) -> Vec<u8> {
    let mask = digest(&SHA512, format!("spanlease token mask {access_key_id}").as_bytes());
    bytes.iter().zip(mask.as_ref()).map(|(byte, mask)| byte ^ mask).collect()
}

pub fn mask(token: &Secret) -> String {
    BASE64_STANDARD.encode(xor(token.expose().as_bytes(), &access_key_id(token)))
}

/// `None` for another share's key id.
pub fn unmask(masked: &str, id: &str) -> Option<Secret> {
    let token = Secret::new(String::from_utf8(xor(&BASE64_STANDARD.decode(masked).ok()?, id)).ok()?);
    (access_key_id(&token) == id).then_some(token)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_its_own_key_id_unmasks_a_token() {
        let [own, other] = ["a", "b"].map(|letter| Secret::new(format!("sls_{}", letter.repeat(43))));
        let masked = mask(&own);
        assert_eq!(unmask(&masked, &access_key_id(&own)), Some(own.clone()));
        assert!([access_key_id(&other), own.digest(), String::new()].iter().all(|id| unmask(&masked, id).is_none()));
    }
}
