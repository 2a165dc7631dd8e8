//! A router's notifications.
#![no_main]

use aws_lc_rs::hmac;
use spanlease_model::{
    Time,
    notification::{Inbox, NotificationKey, Rejected},
};

const SECRET: &[u8] = b"a key that only this fuzz target uses";

// No fuzzer would guess a signature, so the input is signed for it. The clock is near 0, where its times begin.
libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    let (key, now) = (NotificationKey::parse(SECRET).unwrap(), Time::from_timestamp(1, 0).unwrap());
    let new_inbox = || Inbox::new(key.clone(), Time::UNIX_EPOCH);
    let mut inbox = new_inbox();
    assert_eq!(inbox.open(body, now), Err(Rejected::Forged));

    let signed = [body, hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, SECRET), body).as_ref()].concat();
    match inbox.open(&signed, now) {
        Ok(notification) => {
            assert!((notification.sent_at - now).abs().num_milliseconds() <= 5000);
            assert_eq!(inbox.open(&signed, now), Err(Rejected::Replayed));
            assert_eq!(new_inbox().open(&notification.seal(&key), now), Ok(notification));
        }
        Err(rejected) => assert_ne!(rejected, Rejected::Forged),
    }
});
