//! The kubelet's client certificate: the proof that a join has happened, and of whose it was.

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use crate::host::{Host, paths};

const DER_VERSION: u8 = 0xa0;
const DER_UTC_TIME: u8 = 0x17;

#[derive(Debug, PartialEq, Eq)]
pub struct ClientCertificate {
    pub node_name: String,
    pub expires: Timestamp,
}

impl ClientCertificate {
    /// `None` if there is none that a kubelet could use.
    pub fn read(host: &Host) -> Option<Self> {
        let pem = host.read(paths::CLIENT_CERTIFICATE).ok()??;
        Self::parse(&CertificateDer::from_pem_slice(&pem).ok()?)
    }

    pub fn is_current(&self) -> bool {
        self.expires > Timestamp::now()
    }

    /// rustls shows neither field, and an X.509 crate is a lot for two.
    fn parse(der: &[u8]) -> Option<Self> {
        let certificate = elements(der).next()?.1;
        let signed = elements(certificate).next()?.1;
        // The serial number, the algorithm and the issuer come first.
        let mut fields = elements(signed)
            .filter(|(tag, _)| *tag != DER_VERSION)
            .skip(3);
        let (validity, subject) = (fields.next()?.1, fields.next()?.1);
        let (tag, time) = elements(validity).nth(1)?;
        let century = if tag == DER_UTC_TIME {
            b"20".as_slice()
        } else {
            b""
        };
        let expires = DateTime::strptime("%Y%m%d%H%M%SZ", [century, time].concat()).ok()?;
        let node_name = elements(subject)
            .flat_map(|(_, set)| elements(set))
            .filter_map(|(_, attribute)| elements(attribute).nth(1))
            .find_map(|(_, value)| value.strip_prefix(b"system:node:"))?;
        Some(Self {
            node_name: String::from_utf8_lossy(node_name).into_owned(),
            expires: TimeZone::UTC.to_timestamp(expires).ok()?,
        })
    }
}

/// The tag and content of each DER element in `bytes`, up to the first that is malformed.
fn elements(mut bytes: &[u8]) -> impl Iterator<Item = (u8, &[u8])> {
    std::iter::from_fn(move || {
        let (tag, length, rest) = match *bytes {
            [tag, length @ 0..=0x7f, ref rest @ ..] | [tag, 0x81, length, ref rest @ ..] => {
                (tag, length.into(), rest)
            }
            [tag, 0x82, high, low, ref rest @ ..] => (tag, u16::from_be_bytes([high, low]), rest),
            _ => return None,
        };
        let (content, rest) = rest.split_at_checked(length.into())?;
        bytes = rest;
        Some((tag, content))
    })
}
