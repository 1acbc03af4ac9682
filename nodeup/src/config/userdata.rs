//! Digging the config out of userdata: bare, gzipped, base64, or a MIME part among others.

use std::io::Read;

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use flate2::read::MultiGzDecoder;
use mailparse::ParsedMail;

use crate::text;

pub const MEDIA_TYPE: &str = "application/node.muster.dev";
/// For all gzip layers together. EC2's 16 KB of real text unpacks to a tenth of this.
const MAX_UNPACKED_BYTES: u64 = 1024 * 1024;
/// Layers of gzip, base64 and MIME around the config.
const MAX_LAYERS: usize = 8;

/// `None` if the userdata is all somebody else's.
pub fn extract(userdata: &[u8]) -> Result<Option<String>> {
    search(userdata, false)
}

/// A file was meant for us, so if it is plain text it is the config, however wrong.
pub fn extract_from_file(content: &[u8]) -> Result<String> {
    search(content, true)?.with_context(|| {
        format!("it is neither a config nor MIME with a part of type {MEDIA_TYPE}")
    })
}

fn search(bytes: &[u8], is_ours: bool) -> Result<Option<String>> {
    let mut search = Search {
        found: Vec::new(),
        unpack_allowance: MAX_UNPACKED_BYTES,
    };
    search.content(bytes, is_ours, 0)?;
    let count = search.found.len();
    ensure!(count <= 1, "it holds {count} nodeup configs: keep one");
    Ok(search.found.pop())
}

struct Search {
    found: Vec<String>,
    unpack_allowance: u64,
}

impl Search {
    fn content(&mut self, bytes: &[u8], is_ours: bool, layer: usize) -> Result<()> {
        check_layer(layer)?;
        if is_gzip(bytes) {
            let unpacked = self.gunzip(bytes)?;
            return self.content(&unpacked, is_ours, layer + 1);
        }
        if let Some(decoded) = from_base64(bytes) {
            return self.content(&decoded, is_ours, layer + 1);
        }
        let text = text::decode(bytes);
        // Parts may be binary, so only text that is whole is read in its decoded form.
        let message = text.as_ref().map_or(bytes, String::as_bytes);
        if is_mime(message) {
            let mail = mailparse::parse_mail(message.trim_ascii_start())
                .map_err(|error| anyhow!("its MIME is malformed: {error}"))?;
            return self.part(&mail, layer + 1);
        }
        let is_script = text.as_deref().is_ok_and(is_for_cloud_init);
        if !is_script && (is_ours || text.as_deref().is_ok_and(declares_our_api)) {
            self.found.push(text?);
        }
        Ok(())
    }

    fn part(&mut self, part: &ParsedMail<'_>, layer: usize) -> Result<()> {
        check_layer(layer)?;
        let media_type = part.ctype.mimetype.as_str();
        if media_type.starts_with("multipart/") {
            let mut parts = part.subparts.iter();
            return parts.try_for_each(|inner| self.part(inner, layer + 1));
        }
        let is_ours = media_type == MEDIA_TYPE;
        let may_be_ours = ["text/plain", "yaml", "gzip", "octet-stream"]
            .iter()
            .any(|ending| media_type.ends_with(ending));
        match part.get_body_raw() {
            Ok(body) if is_ours || may_be_ours => self.content(&body, is_ours, layer),
            Err(error) if is_ours => bail!("its {MEDIA_TYPE} part cannot be decoded: {error}"),
            _ => Ok(()),
        }
    }

    fn gunzip(&mut self, bytes: &[u8]) -> Result<Vec<u8>> {
        let mut unpacked = Vec::new();
        let mut limited = MultiGzDecoder::new(bytes).take(self.unpack_allowance + 1);
        (limited.read_to_end(&mut unpacked)).context("its gzip is damaged or cut short")?;
        self.unpack_allowance = limited.limit().checked_sub(1).with_context(|| {
            let limit = MAX_UNPACKED_BYTES / 1024;
            format!("it unpacks to more than the limit of {limit} KiB")
        })?;
        Ok(unpacked)
    }
}

fn check_layer(layer: usize) -> Result<()> {
    ensure!(
        layer <= MAX_LAYERS,
        "it nests gzip, base64 and MIME deeper than the limit of {MAX_LAYERS} layers"
    );
    Ok(())
}

fn is_gzip(bytes: &[u8]) -> bool {
    bytes.starts_with(&[0x1f, 0x8b])
}

/// Tools often encode userdata once more than EC2 undoes. No YAML map is valid base64.
fn from_base64(bytes: &[u8]) -> Option<Vec<u8>> {
    let mut compact = bytes.to_vec();
    compact.retain(|byte| !byte.is_ascii_whitespace());
    let decoded = BASE64_STANDARD.decode(compact).ok()?;
    (!decoded.is_empty()).then_some(decoded)
}

/// Whether a `Content-Type` stands among leading header lines.
fn is_mime(bytes: &[u8]) -> bool {
    let lines = bytes.trim_ascii_start().split(|byte| *byte == b'\n');
    let mut headers = lines.take_while(|line| !line.trim_ascii().is_empty() && line[0] != b'#');
    headers.any(|line| line.to_ascii_lowercase().starts_with(b"content-type:"))
}

/// A script or cloud-config that merely writes our config to a file is not itself the config.
fn is_for_cloud_init(text: &str) -> bool {
    let markers = ["#!", "#cloud-", "#include", "## template"];
    markers.iter().any(|m| text.trim_start().starts_with(m))
}

fn declares_our_api(text: &str) -> bool {
    let declares = |line: &str| line.contains("apiversion") && line.contains("muster.dev/");
    text.to_ascii_lowercase().lines().any(declares)
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use fastrand::Rng;

    use super::*;
    use crate::fuzz::mutate;

    const CONFIG: &str = "apiVersion: muster.dev/v1alpha1\nkind: NodeConfig\n# é";
    const OTHERS: &[(&str, &str)] = &[
        (
            "text/x-shellscript",
            "#!/bin/sh\napiVersion: muster.dev/v1alpha1",
        ),
        (
            "text/plain",
            "#cloud-config\n  apiVersion: muster.dev/v1alpha1",
        ),
        (
            "application/node.eks.aws",
            "apiVersion: node.eks.aws/v1alpha1",
        ),
    ];

    fn gzip(bytes: &[u8]) -> Vec<u8> {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), Default::default());
        encoder.write_all(bytes).unwrap();
        encoder.finish().unwrap()
    }

    fn part(media_type: &str, body: &[u8]) -> String {
        match str::from_utf8(body) {
            Ok(text) => format!("Content-Type: {media_type}\n\n{text}"),
            Err(_) => format!(
                "content-type: {media_type}\nContent-Transfer-Encoding: base64\n\n{}",
                BASE64_STANDARD.encode(body)
            ),
        }
    }

    fn among_others(rng: &mut Rng, ours: String) -> String {
        let mut parts = vec![ours];
        parts.extend(
            OTHERS
                .iter()
                .map(|(kind, body)| part(kind, body.as_bytes())),
        );
        rng.shuffle(&mut parts);
        let boundary = format!("=={}==", rng.u64(..));
        format!(
            "MIME-Version: 1.0\nContent-Type: multipart/mixed;\n boundary=\"{boundary}\"\n\n\
             --{boundary}\n{}\n--{boundary}--\n",
            parts.join(&format!("\n--{boundary}\n"))
        )
    }

    fn wrapped(rng: &mut Rng) -> Vec<u8> {
        let mut bytes = CONFIG.as_bytes().to_vec();
        for _ in 0..rng.usize(..=3) {
            bytes = match (rng.u8(..5), str::from_utf8(&bytes)) {
                (0, _) => gzip(&bytes),
                (1, _) => BASE64_STANDARD.encode(&bytes).into(),
                (2, Ok(text)) if text.contains(':') && !text.contains('\r') => {
                    format!("\u{feff}{}", text.replace('\n', "\r\n")).into()
                }
                _ => {
                    let kind =
                        rng.choice([MEDIA_TYPE, "Application/Node.Muster.Dev", "text/plain"]);
                    among_others(rng, part(kind.unwrap(), &bytes)).into()
                }
            };
        }
        bytes
    }

    #[test]
    fn the_config_comes_out_of_any_wrapping_unchanged() {
        let mut rng = Rng::with_seed(2);
        for _ in 0..400 {
            let userdata = wrapped(&mut rng);
            let found = extract(&userdata).unwrap();
            let shown = String::from_utf8_lossy(&userdata);
            assert_eq!(found.as_deref().map(str::trim_end), Some(CONFIG), "{shown}");
        }
    }

    #[test]
    fn damaged_userdata_never_yields_somebody_elses_part() {
        let mut rng = Rng::with_seed(3);
        for _ in 0..1500 {
            let userdata = wrapped(&mut rng);
            if let Ok(Some(found)) = extract(&mutate(&mut rng, &userdata)) {
                assert!(OTHERS.iter().all(|(_, body)| *body != found.trim_end()));
            }
        }
    }

    #[test]
    fn other_programs_userdata_holds_no_config() {
        let others = among_others(&mut Rng::with_seed(4), part("text/plain", b"\xff\x00"));
        for userdata in ["", OTHERS[0].1, OTHERS[1].1, OTHERS[2].1, &others] {
            assert_eq!(extract(userdata.as_bytes()).unwrap(), None, "{userdata}");
        }
    }

    #[test]
    fn input_past_a_limit_is_refused() {
        let mut rng = Rng::with_seed(5);
        let ours = part(MEDIA_TYPE, CONFIG.as_bytes());
        let half = part("application/gzip", &gzip(&vec![b'#'; 600 * 1024]));
        let two = |part: &str| {
            format!("Content-Type: multipart/mixed; boundary=b\n\n--b\n{part}\n--b\n{part}\n--b--")
        };
        let nested = (0..9).fold(ours.clone(), |inner, _| among_others(&mut rng, inner));
        for (userdata, message) in [
            (gzip(&vec![0; 2 << 20]), "limit of 1024 KiB"),
            (two(&half).into(), "limit of 1024 KiB"),
            (
                (0..9).fold(CONFIG.into(), |b: Vec<u8>, _| gzip(&b)),
                "8 layers",
            ),
            (nested.into(), "8 layers"),
            (two(&ours).into(), "2 nodeup configs"),
            (gzip(CONFIG.as_bytes())[..30].into(), "cut short"),
        ] {
            let error = extract(&userdata).unwrap_err().to_string();
            assert!(error.contains(message), "{error}");
        }
    }
}
