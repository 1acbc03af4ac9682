//! The archive of etcd, kube-apiserver and kubectl that kubernetes-sigs/controller-tools publishes.

use std::env::consts::{ARCH, OS};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use sha2::{Digest, Sha512};

use super::{COMPLETE, CONTROL_PLANE};

const RELEASE: &str = "envtest-v1.34.1";
const RELEASES: &str = "https://github.com/kubernetes-sigs/controller-tools/releases/download";

pub(super) fn folder(cache: &Path) -> PathBuf {
    cache.join(RELEASE)
}

/// The address and SHA-512 of this platform's archive.
pub(super) fn release() -> Result<(String, &'static str)> {
    let (platform, sha512) = match (OS, ARCH) {
        ("macos", "x86_64") => (
            "darwin-amd64",
            "d9e0464dc1708c36ab41147b5e364c8b8e201eafc14c299dcbe58ebeaa82c651b8e834647167a951ded8c6d08c616aadbae1673a54743f9c8fa15a278c78c0c0",
        ),
        ("macos", "aarch64") => (
            "darwin-arm64",
            "43d7c10b74100d20044df7c73be03e26f8243a9cb7c1d3035e581ee7bb0c7ffcaf759b9e182186b5bb2f47d1608835414ca443181a02d9ecb6c9cf04b43e3809",
        ),
        ("linux", "x86_64") => (
            "linux-amd64",
            "c5e7c237ae18a8c65d0df1214b864ecd19aa9ff4f1383dbd477c202546d778c0f74efe15750ec38f57d8de26ba17cd62f404446cdd3c975399a5d4589de35cdd",
        ),
        ("linux", "aarch64") => (
            "linux-arm64",
            "bf13d2456183e66d084e28e1c9eed6a408fb77a06d8d1fd0461a7d9bc0c90b63d29ea67870b28f80d1f992acb026007d6f43987753c859c81d6a78bc1ca2c903",
        ),
        _ => bail!("there is no envtest archive for {OS} on {ARCH}"),
    };
    let url = format!("{RELEASES}/{RELEASE}/{RELEASE}-{platform}.tar.gz");
    Ok((url, sha512))
}

/// Puts the three programs into `folder`. Nothing is unpacked unless the checksum is right.
pub async fn download(url: &str, sha512: &str, folder: &Path) -> Result<()> {
    let fetch = async {
        let client = reqwest::Client::builder()
            .connect_timeout(Duration::from_secs(20))
            .read_timeout(Duration::from_secs(60))
            .build()?;
        let response = client.get(url).send().await?;
        response.error_for_status()?.bytes().await
    };
    let archive = (fetch.await).with_context(|| format!("cannot download {url}"))?;
    let actual = hex::encode(Sha512::digest(&archive));
    ensure!(
        actual == sha512,
        "{url} has the wrong checksum: SHA-512 {actual} instead of {sha512}"
    );

    std::fs::create_dir_all(folder)?;
    let mut missing = CONTROL_PLANE.to_vec();
    for entry in tar::Archive::new(flate2::read::GzDecoder::new(&*archive)).entries()? {
        let mut entry = entry?;
        let path = entry.path()?.into_owned();
        if let Some(index) = missing.iter().position(|name| path.ends_with(name)) {
            let mut file = std::fs::File::create(folder.join(missing.remove(index)))?;
            std::io::copy(&mut entry, &mut file)?;
            file.set_permissions(PermissionsExt::from_mode(0o755))?;
        }
    }
    ensure!(missing.is_empty(), "{url} lacks {}", missing.join(", "));
    Ok(std::fs::write(folder.join(COMPLETE), "")?)
}
