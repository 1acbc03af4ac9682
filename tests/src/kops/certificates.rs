//! Whose certificates a node has been given.

use std::collections::HashSet;
use std::net::IpAddr;

use anyhow::{Context, Result};
use rustls::pki_types::{CertificateDer, pem::PemObject};
use x509_cert::Certificate;
use x509_cert::der::Decode;
use x509_cert::ext::pkix::{SubjectAltName, name::GeneralName};

use crate::cloud::Instance;

/// Whether the kubelet's two certificates name this instance and no other.
pub(super) fn belong_to(instance: &Instance, client: &str, serving: &str) -> Result<bool> {
    let (client, serving) = (parse(client)?, parse(serving)?);
    let mut own = HashSet::from([instance.id.clone(), instance.private_dns_name.clone()]);
    own.extend(instance.primary_ips().map(|ip| ip.to_string()));
    let mut named = alternative_names(&serving)?;
    if let Some(ip) = instance.public_ip {
        named.remove(&ip.to_string());
    }
    Ok(
        common_name(&client)? == format!("system:node:{}", instance.id)
            && common_name(&serving)? == instance.id
            && named == own,
    )
}

fn parse(pem: &str) -> Result<Certificate> {
    let der = CertificateDer::from_pem_slice(pem.as_bytes())?;
    Certificate::from_der(&der).context("kops-controller sent a malformed certificate")
}

fn common_name(certificate: &Certificate) -> Result<String> {
    let name = certificate.tbs_certificate().subject().common_name()?;
    Ok(name.map(|name| name.value().into()).unwrap_or_default())
}

fn alternative_names(certificate: &Certificate) -> Result<HashSet<String>> {
    let extension = certificate.tbs_certificate().get_extension()?;
    let names = extension.map(|(_critical, SubjectAltName(names))| names);
    let text = |name: GeneralName| {
        anyhow::Ok(match name {
            GeneralName::DnsName(name) => name.to_string(),
            GeneralName::IpAddress(ip) => match <[u8; 4]>::try_from(ip.as_bytes()) {
                Ok(ipv4) => IpAddr::from(ipv4).to_string(),
                Err(_) => IpAddr::from(<[u8; 16]>::try_from(ip.as_bytes())?).to_string(),
            },
            other => format!("{other:?}"),
        })
    };
    names.into_iter().flatten().map(text).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::control_plane::Authority;

    #[test]
    fn one_name_of_another_instance_is_enough_to_be_found_out() -> Result<()> {
        let authority = Authority::generate()?;
        let instances = [1, 2].map(Instance::numbered);
        let accepted = |[user, host, dns, ip]: [usize; 4]| {
            let user = format!("system:node:{}", instances[user].id);
            let ip = instances[ip].ipv4().unwrap().to_string();
            let hosts = [&*instances[0].id, &instances[dns].private_dns_name, &ip];
            let client = authority.client(&user, Some("system:nodes"))?;
            let serving = authority.server_for(&instances[host].id, &hosts)?;
            belong_to(&instances[0], &client.certificate, &serving.certificate)
        };
        assert!(accepted([0; 4])?);
        for swapped in 0..4 {
            let owners = std::array::from_fn(|part| usize::from(part == swapped));
            assert!(!accepted(owners)?, "{owners:?}");
        }
        Ok(())
    }
}
