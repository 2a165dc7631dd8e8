//! Which addresses a tenant may make the broker call.

use std::net::{IpAddr, SocketAddr};

use ipnet::IpNet;
use url::{Host, Url};

/// IANA's special-purpose blocks that are not reachable on the Internet, and those that lead on to an IPv4 address.
const NOT_PUBLIC: [&str; 17] = [
    "0.0.0.0/8",
    "10.0.0.0/8",
    "100.64.0.0/10",
    "127.0.0.0/8",
    "169.254.0.0/16",
    "172.16.0.0/12",
    "192.0.0.0/24",
    "192.0.2.0/24",
    "192.168.0.0/16",
    "198.18.0.0/15",
    "198.51.100.0/24",
    "203.0.113.0/24",
    "224.0.0.0/3",
    "2001::/23",
    "2001:db8::/32",
    "2002::/16",
    "3fff::/20",
];

fn is_public(address: IpAddr) -> bool {
    // Of IPv6, only 2000::/3 is global unicast.
    let unicast = if let IpAddr::V6(address) = address { address.segments()[0] >> 13 == 1 } else { true };
    unicast && NOT_PUBLIC.iter().all(|net| net.parse::<IpNet>().is_ok_and(|net| !net.contains(&address)))
}

/// `allowed` is what the operator has opened, to plain HTTP too.
fn check(url: &Url, address: IpAddr, allowed: &[IpNet]) -> Result<(), String> {
    let address = address.to_canonical();
    match (allowed.iter().any(|net| net.contains(&address)), is_public(address), url.scheme()) {
        (true, ..) | (_, true, "https") => Ok(()),
        (_, true, _) => Err("a public address needs https".into()),
        // The address stays unsaid, since a name may be one of the operator's own.
        _ => Err("the address is private, link-local or reserved, and the operator has not allowed it".into()),
    }
}

/// What can be told without a lookup.
pub(crate) fn check_url(url: &Url, allowed: &[IpNet]) -> Result<(), String> {
    if !["http", "https"].contains(&url.scheme()) || !url.username().is_empty() || url.password().is_some() {
        return Err("give an https URL without a user or password".into());
    }
    match url.host() {
        Some(Host::Ipv4(address)) => check(url, address.into(), allowed),
        Some(Host::Ipv6(address)) => check(url, address.into(), allowed),
        Some(Host::Domain("localhost")) => check(url, [127, 0, 0, 1].into(), allowed),
        _ if url.scheme() == "http" && allowed.is_empty() => Err("give an https URL".into()),
        _ => Ok(()),
    }
}

/// Of what the URL's host has resolved to, the addresses that may be called. The call must use just these.
pub(super) fn permitted(url: &Url, found: Vec<SocketAddr>, allowed: &[IpNet]) -> Result<Vec<SocketAddr>, String> {
    let (good, bad): (Vec<_>, Vec<_>) = found.into_iter().partition(|it| check(url, it.ip(), allowed).is_ok());
    match bad.first() {
        _ if !good.is_empty() => Ok(good),
        Some(address) => check(url, address.ip(), allowed).map(|()| good),
        None => Err("its host has no address".into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn passes(url: &str, allowed: &[&str]) -> bool {
        check_url(&url.parse().unwrap(), &allowed.iter().map(|net| net.parse().unwrap()).collect::<Vec<_>>()).is_ok()
    }

    #[test]
    fn only_public_addresses_pass_however_they_are_spelt() {
        let hosts = "127.0.0.1 localhost 2130706433 0x7f.1 0.0.0.0 10.1.2.3 172.31.0.1 192.168.0.1 169.254.169.254 \
                     100.100.100.200 224.0.0.1 255.255.255.255 [::1] [::] [fe80::1] [fd00:ec2::254] [::ffff:10.0.0.1] \
                     [64:ff9b::a00:1] [2002:a00:1::] [2001::1] [ff02::1]";
        for host in hosts.split_whitespace() {
            assert!(!passes(&format!("https://{host}/"), &[]), "{host}");
        }
        for host in ["172.32.0.1", "100.128.0.1", "[2600::1]", "[::ffff:172.32.0.1]", "hooks.example"] {
            assert!(passes(&format!("https://{host}/"), &[]) && !passes(&format!("http://{host}/"), &[]), "{host}");
        }
        assert!(!passes("https://user:pass@hooks.example/", &[]) && !passes("file:///etc/passwd", &[]));
        assert!(passes("http://10.1.2.3/", &["10.1.0.0/16"]) && !passes("http://10.2.0.1/", &["10.1.0.0/16"]));
    }

    #[test]
    fn a_name_is_called_only_at_its_permitted_addresses() {
        let url = "https://hooks.example/".parse().unwrap();
        let [private, public]: [SocketAddr; 2] = ["10.0.0.1:443", "172.32.0.1:443"].map(|it| it.parse().unwrap());
        assert_eq!(permitted(&url, vec![private, public], &[]), Ok(vec![public]));
        assert!(permitted(&url, vec![private], &[]).unwrap_err().contains("private"));
        assert!(permitted(&url, vec![], &[]).is_err());
    }
}
