//! Certificates and signing requests, in the shape that Go's `crypto/x509` types have as JSON.
//!
//! As there, bytes are base64, an object identifier is a list of numbers, and an empty list is null.

use std::net::IpAddr;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bigdecimal::num_bigint::BigUint;
use serde_json::{Map, Value, json};
use x509_parser::der_parser::oid::Oid;
use x509_parser::prelude::*;
use x509_parser::public_key::PublicKey;

use super::Error;

const MAX_PEM_BYTES: usize = 1 << 20;
const MAX_NUMBER_BYTES: usize = 4096;

/// The first PEM block of `text`. As in Kyverno, its key must be RSA.
pub fn decode(text: &str) -> Result<Value, Error> {
    if text.len() > MAX_PEM_BYTES {
        return Err(Error::limit(format!("PEM text passed the limit of {MAX_PEM_BYTES} bytes")));
    }
    let malformed = |_| Error::failed("the PEM block is malformed");
    let (_, pem) =
        parse_x509_pem(text.as_bytes()).map_err(|_| Error::failed("the text holds no PEM block"))?;
    if pem.label == "CERTIFICATE" {
        certificate(&X509Certificate::from_der(&pem.contents).map_err(malformed)?.1)
    } else if pem.label == "CERTIFICATE REQUEST" {
        request(&X509CertificationRequest::from_der(&pem.contents).map_err(malformed)?.1)
    } else {
        Err(Error::failed("the PEM block is neither a CERTIFICATE nor a CERTIFICATE REQUEST"))
    }
}

fn certificate(certificate: &X509Certificate<'_>) -> Result<Value, Error> {
    let time = |time: ASN1Time| {
        super::time::Time::from_unix_nanos(i128::from(time.timestamp()) * 1_000_000_000)
            .map(|time| time.to_string())
    };
    let serial = decimal(certificate.raw_serial())?;
    let mut fields = object(json!({
        "Raw": bytes(certificate.as_raw()),
        "RawTBSCertificate": bytes(certificate.tbs_certificate.as_ref()),
        "RawIssuer": bytes(certificate.issuer().as_raw()),
        "Signature": bytes(&certificate.signature_value.data),
        "SignatureAlgorithm": signature_algorithm(&certificate.signature_algorithm),
        "Version": certificate.version().0 + 1,
        "SerialNumber": super::json::parse_number(&serial),
        "Issuer": name(certificate.issuer()),
        "NotBefore": time(certificate.validity().not_before),
        "NotAfter": time(certificate.validity().not_after),
        "KeyUsage": 0,
        "BasicConstraintsValid": false,
        "IsCA": false,
        "MaxPathLen": 0,
        "MaxPathLenZero": false,
        "PermittedDNSDomainsCritical": false,
    }));
    for field in ["InhibitAnyPolicy", "InhibitPolicyMapping", "RequireExplicitPolicy"] {
        fields.extend(object(skipped_certificates(field, None)));
    }
    let absent = "UnhandledCriticalExtensions ExtKeyUsage UnknownExtKeyUsage SubjectKeyId AuthorityKeyId \
        OCSPServer IssuingCertificateURL PermittedDNSDomains ExcludedDNSDomains PermittedIPRanges \
        ExcludedIPRanges PermittedEmailAddresses ExcludedEmailAddresses PermittedURIDomains \
        ExcludedURIDomains CRLDistributionPoints PolicyIdentifiers Policies PolicyMappings";
    fields.extend(absent.split(' ').map(|field| (field.to_owned(), Value::Null)));
    fields.extend(holder(certificate.subject(), certificate.public_key(), certificate.extensions())?);
    fields.extend(certificate.extensions().iter().flat_map(|extension| object(extension_fields(extension))));
    Ok(fields.into())
}

fn request(request: &X509CertificationRequest<'_>) -> Result<Value, Error> {
    let info = &request.certification_request_info;
    let extensions = info.iter_attributes().find_map(|attribute| match attribute.parsed_attribute() {
        ParsedCriAttribute::ExtensionRequest(request) => Some(request.extensions.as_slice()),
        _ => None,
    });
    let mut fields = holder(&info.subject, &info.subject_pki, extensions.unwrap_or_default())?;
    fields.extend(object(json!({
        "Raw": bytes(request.as_raw()),
        "RawTBSCertificateRequest": bytes(info.raw),
        "Signature": bytes(&request.signature_value.data),
        "SignatureAlgorithm": signature_algorithm(&request.signature_algorithm),
        "Version": info.version.0,
        "Attributes": null,
    })));
    Ok(fields.into())
}

/// The fields that a certificate and a request share.
fn holder(
    subject: &X509Name<'_>,
    key: &SubjectPublicKeyInfo<'_>,
    extensions: &[X509Extension<'_>],
) -> Result<Map<String, Value>, Error> {
    let Ok(PublicKey::RSA(rsa)) = key.parsed() else { return Err(Error::failed("the key is not RSA")) };
    let names = extensions.iter().find_map(|extension| match extension.parsed_extension() {
        ParsedExtension::SubjectAlternativeName(names) => Some(names.general_names.as_slice()),
        _ => None,
    });
    let names = || names.unwrap_or_default().iter();
    let extensions = extensions.iter().map(
        |extension| json!({"Id": oid(&extension.oid), "Critical": extension.critical, "Value": bytes(extension.value)}),
    );
    Ok(object(json!({
        "RawSubject": bytes(subject.as_raw()),
        "RawSubjectPublicKeyInfo": bytes(key.raw),
        "Subject": name(subject),
        "PublicKeyAlgorithm": 1,
        "PublicKey": {"N": decimal(rsa.modulus)?, "E": rsa.try_exponent().ok()},
        "Extensions": list(extensions),
        "ExtraExtensions": null,
        "DNSNames": list(names().filter_map(dns_name)),
        "EmailAddresses": list(names().filter_map(email_address)),
        "IPAddresses": list(names().filter_map(ip_address)),
        "URIs": list(names().filter_map(uri).filter_map(url)),
    })))
}

/// The fields of a certificate that one extension sets.
fn extension_fields(extension: &X509Extension<'_>) -> Value {
    match extension.parsed_extension() {
        ParsedExtension::KeyUsage(usage) => json!({"KeyUsage": usage.flags}),
        ParsedExtension::BasicConstraints(constraints) => json!({
            "BasicConstraintsValid": true,
            "IsCA": constraints.ca,
            "MaxPathLen": constraints.path_len_constraint.map_or(-1, i64::from),
            "MaxPathLenZero": constraints.path_len_constraint == Some(0),
        }),
        ParsedExtension::ExtendedKeyUsage(usage) => {
            let known = [
                (usage.any, 0),
                (usage.server_auth, 1),
                (usage.client_auth, 2),
                (usage.code_signing, 3),
                (usage.email_protection, 4),
                (usage.time_stamping, 8),
                (usage.ocsp_signing, 9),
            ];
            json!({
                "ExtKeyUsage": list(known.into_iter().filter_map(|(set, code)| set.then_some(code))),
                "UnknownExtKeyUsage": list(usage.other.iter().map(oid)),
            })
        }
        ParsedExtension::SubjectKeyIdentifier(id) => json!({"SubjectKeyId": bytes(id.0)}),
        ParsedExtension::AuthorityKeyIdentifier(authority) => {
            json!({"AuthorityKeyId": authority.key_identifier.as_ref().map(|id| bytes(id.0))})
        }
        ParsedExtension::AuthorityInfoAccess(access) => {
            let locations = |method: &str| {
                let entries =
                    access.accessdescs.iter().filter(|entry| entry.access_method.to_id_string() == method);
                list(entries.filter_map(|entry| uri(&entry.access_location)))
            };
            json!({
                "OCSPServer": locations("1.3.6.1.5.5.7.48.1"),
                "IssuingCertificateURL": locations("1.3.6.1.5.5.7.48.2"),
            })
        }
        ParsedExtension::CRLDistributionPoints(points) => {
            let names = points.iter().filter_map(|point| match &point.distribution_point {
                Some(DistributionPointName::FullName(names)) => Some(names),
                _ => None,
            });
            json!({"CRLDistributionPoints": list(names.flatten().filter_map(uri))})
        }
        ParsedExtension::CertificatePolicies(policies) => json!({
            "PolicyIdentifiers": list(policies.iter().map(|policy| oid(&policy.policy_id))),
            "Policies": list(policies.iter().map(|policy| policy.policy_id.to_id_string())),
        }),
        ParsedExtension::InhibitAnyPolicy(limit) => {
            skipped_certificates("InhibitAnyPolicy", Some(limit.skip_certs))
        }
        ParsedExtension::PolicyConstraints(limits) => {
            let mut fields =
                object(skipped_certificates("InhibitPolicyMapping", limits.inhibit_policy_mapping));
            fields.extend(object(skipped_certificates(
                "RequireExplicitPolicy",
                limits.require_explicit_policy,
            )));
            fields.into()
        }
        ParsedExtension::NameConstraints(constraints) => {
            let mut fields = json!({"PermittedDNSDomainsCritical": extension.critical});
            let sides = [
                ("Permitted", &constraints.permitted_subtrees),
                ("Excluded", &constraints.excluded_subtrees),
            ];
            for (side, subtrees) in sides {
                let names = || subtrees.iter().flatten().map(|subtree| &subtree.base);
                fields[format!("{side}DNSDomains")] = list(names().filter_map(dns_name));
                fields[format!("{side}EmailAddresses")] = list(names().filter_map(email_address));
                fields[format!("{side}URIDomains")] = list(names().filter_map(uri));
            }
            fields
        }
        _ => Value::Null,
    }
}

/// Go tells a count of zero from none by a second field.
fn skipped_certificates(field: &str, count: Option<u32>) -> Value {
    json!({field: count.unwrap_or(0), format!("{field}Zero"): count == Some(0)})
}

fn name(name: &X509Name<'_>) -> Value {
    let values = |last_arc: u8| {
        let id = format!("2.5.4.{last_arc}");
        let attributes =
            name.iter_attributes().filter(move |attribute| attribute.attr_type().to_id_string() == id);
        attributes.filter_map(|attribute| attribute.as_str().ok())
    };
    let names = name
        .iter_attributes()
        .map(|attribute| json!({"Type": oid(attribute.attr_type()), "Value": attribute.as_str().ok()}));
    json!({
        "CommonName": values(3).last().unwrap_or_default(),
        "SerialNumber": values(5).last().unwrap_or_default(),
        "Country": list(values(6)),
        "Locality": list(values(7)),
        "Province": list(values(8)),
        "StreetAddress": list(values(9)),
        "Organization": list(values(10)),
        "OrganizationalUnit": list(values(11)),
        "PostalCode": list(values(17)),
        "Names": list(names),
        "ExtraNames": null,
    })
}

/// The number of Go's constant; 0 is "unknown".
fn signature_algorithm(algorithm: &AlgorithmIdentifier<'_>) -> u8 {
    match algorithm.algorithm.to_id_string().as_str() {
        "1.2.840.113549.1.1.4" => 2,
        "1.2.840.113549.1.1.5" => 3,
        "1.2.840.113549.1.1.11" => 4,
        "1.2.840.113549.1.1.12" => 5,
        "1.2.840.113549.1.1.13" => 6,
        "1.2.840.10045.4.1" => 9,
        "1.2.840.10045.4.3.2" => 10,
        "1.2.840.10045.4.3.3" => 11,
        "1.2.840.10045.4.3.4" => 12,
        "1.3.101.112" => 16,
        _ => 0,
    }
}

fn dns_name<'a>(name: &GeneralName<'a>) -> Option<&'a str> {
    if let GeneralName::DNSName(name) = name { Some(name) } else { None }
}

fn email_address<'a>(name: &GeneralName<'a>) -> Option<&'a str> {
    if let GeneralName::RFC822Name(address) = name { Some(address) } else { None }
}

fn uri<'a>(name: &GeneralName<'a>) -> Option<&'a str> {
    if let GeneralName::URI(uri) = name { Some(uri) } else { None }
}

fn ip_address(name: &GeneralName<'_>) -> Option<String> {
    let GeneralName::IPAddress(octets) = *name else { return None };
    let short = <[u8; 4]>::try_from(octets).map(IpAddr::from);
    Some(short.or_else(|_| <[u8; 16]>::try_from(octets).map(IpAddr::from)).ok()?.to_string())
}

fn url(text: &str) -> Option<Value> {
    let url = url::Url::parse(text).ok()?;
    let (opaque, path) = if url.cannot_be_a_base() { (url.path(), "") } else { ("", url.path()) };
    Some(json!({
        "Scheme": url.scheme(),
        "Opaque": opaque,
        "Host": url[url::Position::BeforeHost..url::Position::AfterPort],
        "Path": path,
        "RawQuery": url.query().unwrap_or_default(),
        "Fragment": url.fragment().unwrap_or_default(),
    }))
}

fn decimal(big_endian: &[u8]) -> Result<String, Error> {
    if big_endian.len() > MAX_NUMBER_BYTES {
        return Err(Error::limit(format!(
            "a key or serial number passed the limit of {MAX_NUMBER_BYTES} bytes"
        )));
    }
    Ok(BigUint::from_bytes_be(big_endian).to_string())
}

fn oid(oid: &Oid<'_>) -> Value {
    list(oid.iter().into_iter().flatten())
}

fn bytes(bytes: &[u8]) -> String {
    STANDARD.encode(bytes)
}

fn list<T: Into<Value>>(items: impl Iterator<Item = T>) -> Value {
    let items: Vec<Value> = items.map(Into::into).collect();
    if items.is_empty() { Value::Null } else { items.into() }
}

fn object(value: Value) -> Map<String, Value> {
    if let Value::Object(fields) = value { fields } else { Map::new() }
}
