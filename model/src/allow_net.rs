//! The addresses at which an agent may listen and connect for forwards, shares and routes.

use std::net::IpAddr;

use ipnet::IpNet;

use crate::problem::{Code, Failure};

/// How many `--allow-net` prefixes an agent may have.
pub const MAX_ALLOWED_NETS: usize = 64;

fn is_link_local(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => address.is_link_local(),
        IpAddr::V6(address) => address.is_unicast_link_local(),
    }
}

/// Refuses what an agent's `--allow-net` prefixes do not cover.
///
/// Clouds hand out credentials at link-local addresses, so a wide prefix does not include those by the way.
pub fn check_allowed(allowed: &[IpNet], wanted: impl Into<IpNet>) -> Result<(), Failure> {
    let mut wanted: IpNet = wanted.into();
    let one_host = wanted.prefix_len() == wanted.max_prefix_len();
    if one_host {
        wanted = wanted.addr().to_canonical().into();
    }
    let covers = |net: &IpNet| net.contains(&wanted) && (is_link_local(net.addr()) || !is_link_local(wanted.addr()));
    if allowed.iter().any(covers) {
        return Ok(());
    }
    let shown = if one_host { wanted.addr().to_string() } else { wanted.to_string() };
    Err(Failure::new(
        Code::Forbidden,
        format!("{shown} is not within the agent's --allow-net; it needs --allow-net {wanted}"),
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn allows(nets: &[&str], wanted: &str) -> bool {
        let nets: Vec<IpNet> = nets.iter().map(|net| net.parse().unwrap()).collect();
        check_allowed(&nets, wanted.parse::<IpNet>().unwrap_or_else(|_| wanted.parse::<IpAddr>().unwrap().into()))
            .is_ok()
    }

    #[test]
    fn only_what_a_prefix_covers_whole_is_allowed_in_any_spelling() {
        assert!(!allows(&[], "127.0.0.1"));
        assert!(allows(&["10.1.0.0/16"], "10.1.2.3") && allows(&["10.1.0.0/16"], "10.1.2.0/24"));
        assert!(!allows(&["10.1.0.0/16"], "10.0.0.0/8") && !allows(&["10.1.0.0/16"], "0.0.0.0"));
        assert!(!allows(&["::/0"], "::ffff:127.0.0.1") && allows(&["127.0.0.0/8"], "::ffff:127.0.0.1"));
    }

    #[test]
    fn a_link_local_address_has_to_be_named() {
        for address in ["169.254.169.254", "::ffff:169.254.169.254", "fe80::1"] {
            assert!(!allows(&["0.0.0.0/0", "::/0"], address), "{address}");
        }
        assert!(allows(&["169.254.7.0/24"], "169.254.7.1"));
    }
}
