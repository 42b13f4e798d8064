//! Kubernetes' IP addresses and CIDRs. An IPv4 address written as IPv6 is refused, as ambiguous.

use std::net::IpAddr;

use ipnet::IpNet;

use super::{Answer, Context, OrFail};
use crate::expr::cel::value::Value::{self, Bool, Cidr, Int, Ip, Str};

pub fn call<'a>(_: &Context, name: &str, arguments: &[Value<'a>]) -> Answer<'a> {
    let address = |text: &str| parse_address(text).or_fail("the string is no IP address");
    let network = |text: &str| parse_network(text).or_fail("the string is no CIDR");
    Ok(Some(match (name, arguments) {
        ("ip", [Str(text)]) => Ip(address(text)?),
        ("isIP", [Str(text)]) => Bool(parse_address(text).is_some()),
        ("ip.isCanonical", [Str(text)]) => Bool(address(text)?.to_string() == **text),
        (".family", [Ip(ip)]) => Int(if ip.is_ipv4() { 4 } else { 6 }),
        (".isUnspecified", [Ip(ip)]) => Bool(ip.is_unspecified()),
        (".isLoopback", [Ip(ip)]) => Bool(ip.is_loopback()),
        (".isLinkLocalUnicast", [Ip(ip)]) => Bool(is_link_local(ip)),
        (".isLinkLocalMulticast", [Ip(IpAddr::V4(ip))]) => Bool(ip.octets().starts_with(&[224, 0, 0])),
        (".isLinkLocalMulticast", [Ip(IpAddr::V6(ip))]) => Bool(ip.segments()[0] & 0xff0f == 0xff02),
        (".isGlobalUnicast", [Ip(ip)]) => {
            let is_broadcast = matches!(ip, IpAddr::V4(ip) if ip.is_broadcast());
            Bool(
                !(is_broadcast
                    || ip.is_unspecified()
                    || ip.is_loopback()
                    || ip.is_multicast()
                    || is_link_local(ip)),
            )
        }
        ("cidr", [Str(text)]) => Cidr(network(text)?),
        ("isCIDR", [Str(text)]) => Bool(parse_network(text).is_some()),
        (".containsIP", [Cidr(cidr), Ip(ip)]) => Bool(cidr.contains(ip)),
        (".containsIP", [Cidr(cidr), Str(text)]) => Bool(cidr.contains(&address(text)?)),
        (".containsCIDR", [Cidr(cidr), Cidr(other)]) => Bool(cidr.contains(other)),
        (".containsCIDR", [Cidr(cidr), Str(text)]) => Bool(cidr.contains(&network(text)?)),
        (".ip", [Cidr(cidr)]) => Ip(cidr.addr()),
        (".masked", [Cidr(cidr)]) => Cidr(cidr.trunc()),
        (".prefixLength", [Cidr(cidr)]) => Int(cidr.prefix_len().into()),
        _ => return Ok(None),
    }))
}

fn parse_address(text: &str) -> Option<IpAddr> {
    text.parse().ok().filter(|address: &IpAddr| address.to_canonical() == *address)
}

fn parse_network(text: &str) -> Option<IpNet> {
    let (address, length) = text.split_once('/')?;
    let length = length.parse().ok().filter(|parsed: &u8| parsed.to_string() == length)?;
    IpNet::new(parse_address(address)?, length).ok()
}

fn is_link_local(address: &IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => address.is_link_local(),
        IpAddr::V6(address) => address.is_unicast_link_local(),
    }
}
