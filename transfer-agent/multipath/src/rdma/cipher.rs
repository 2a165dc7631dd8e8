//! Encrypts and authenticates the records of one direction of one queue pair, with AES-128-GCM or ChaCha20-Poly1305.
//!
//! A record's number is its nonce and is never sent, so one that is replayed, dropped or out of order does not open.

use std::{sync::LazyLock, time::Instant};

use aws_lc_rs::{
    aead::{AES_128_GCM, Aad, Algorithm, CHACHA20_POLY1305, LessSafeKey, Nonce, UnboundKey},
    error::Unspecified,
    hkdf::{HKDF_SHA256, Prk},
};

pub(super) const TAG_LEN: usize = 16;
/// At the largest record this is 16 GiB, far below what one AES-GCM key may safely protect.
const RECORDS_PER_KEY: u64 = 1 << 16;

/// Whether this processor seals clearly faster with ChaCha20, as one does that lacks quick AES or carry-less multiplication.
pub(super) static PREFERS_CHACHA: LazyLock<bool> = LazyLock::new(|| {
    let mut record = vec![0; 32 << 10];
    let [aes, chacha] = [&AES_128_GCM, &CHACHA20_POLY1305].map(|algorithm| {
        let mut cipher = RecordCipher { algorithm, ..RecordCipher::new(&[0; 32]) };
        #[allow(clippy::disallowed_methods)]
        let time = |_| Some(Instant::now()).filter(|_| cipher.seal(&mut record).is_ok()).map(|began| began.elapsed());
        (0..4).filter_map(time).min()
    });
    aes.zip(chacha).is_some_and(|(aes, chacha)| chacha * 3 < aes * 2)
});

pub(super) struct RecordCipher {
    algorithm: &'static Algorithm,
    secret: Prk,
    key: Option<LessSafeKey>,
    next: u64,
}

impl RecordCipher {
    /// `secret` must be uniformly random, and used for nothing else.
    pub(super) fn new(secret: &[u8]) -> Self {
        Self { algorithm: &AES_128_GCM, secret: Prk::new_less_safe(HKDF_SHA256, secret), key: None, next: 0 }
    }

    /// Before the first record.
    pub(super) fn use_chacha(&mut self) {
        self.algorithm = &CHACHA20_POLY1305;
    }

    fn advance(&mut self) -> Result<(&LessSafeKey, Nonce), Unspecified> {
        let number = self.next;
        self.next += 1;
        if number.is_multiple_of(RECORDS_PER_KEY) {
            self.key = None;
            let key: UnboundKey = self.secret.expand(&[&number.to_be_bytes()], self.algorithm)?.into();
            self.key = Some(LessSafeKey::new(key));
        }
        let mut nonce = [0; 12];
        nonce[4..].copy_from_slice(&number.to_be_bytes());
        Ok((self.key.as_ref().ok_or(Unspecified)?, Nonce::assume_unique_for_key(nonce)))
    }

    /// The last [`TAG_LEN`] bytes of `record` are for the tag.
    pub(super) fn seal(&mut self, record: &mut [u8]) -> Result<(), Unspecified> {
        let (text, tag) = record.split_last_chunk_mut::<TAG_LEN>().ok_or(Unspecified)?;
        let (key, nonce) = self.advance()?;
        tag.copy_from_slice(key.seal_in_place_separate_tag(nonce, Aad::empty(), text)?.as_ref());
        Ok(())
    }

    /// Leaves the text at the start of `record`.
    pub(super) fn open(&mut self, record: &mut [u8]) -> Result<(), Unspecified> {
        let (key, nonce) = self.advance()?;
        key.open_in_place(nonce, Aad::empty(), record).map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEXT: &[u8] = b"the only copy of a dataset";

    fn sealed(seal: &mut RecordCipher) -> Vec<u8> {
        let mut record = [TEXT, &[0; TAG_LEN]].concat();
        seal.seal(&mut record).unwrap();
        record
    }

    #[test]
    fn records_open_in_order_across_a_change_of_key() {
        let [mut sender, mut receiver] = [(); 2].map(|()| RecordCipher::new(&[1; 32]));
        for _ in 0..RECORDS_PER_KEY + 2 {
            let mut record = sealed(&mut sender);
            assert!(!record.starts_with(TEXT));
            receiver.open(&mut record).unwrap();
            assert!(record.starts_with(TEXT));
        }
        let mut stale = RecordCipher::new(&[1; 32]);
        sealed(&mut stale);
        stale.next = sender.next;
        assert!(stale.open(&mut sealed(&mut sender)).is_err(), "the first key is still in use");
    }

    #[test]
    fn a_record_opens_only_with_the_cipher_that_sealed_it() {
        let [mut sender, mut same, mut other] = [(); 3].map(|()| RecordCipher::new(&[1; 32]));
        [&mut sender, &mut same].into_iter().for_each(RecordCipher::use_chacha);
        let record = sealed(&mut sender);
        assert!(same.open(&mut record.clone()).is_ok() && other.open(&mut record.clone()).is_err());
    }

    #[test]
    fn a_changed_replayed_reordered_or_foreign_record_does_not_open() {
        let mut sender = RecordCipher::new(&[1; 32]);
        let (first, second) = (sealed(&mut sender), sealed(&mut sender));
        let opens = |secret: u8, records: &[&[u8]]| {
            let mut receiver = RecordCipher::new(&[secret; 32]);
            records.iter().all(|record| receiver.open(&mut record.to_vec()).is_ok())
        };
        assert!(opens(1, &[&first, &second]));
        assert!(!opens(1, &[&first, &first]) && !opens(1, &[&second]) && !opens(2, &[&first]));
        for at in 0..first.len() {
            let mut changed = first.clone();
            changed[at] ^= 1;
            assert!(!opens(1, &[&changed]) && !opens(1, &[&first[..at]]));
        }
    }
}
