//! Finding and installing programs.

use std::process::Command;

use anyhow::Result;
use muster_testbed::{Scratch, Task, programs};
use sha2::{Digest, Sha512};

/// An envtest archive whose programs print their names, and its SHA-512.
fn archive(names: &[&str]) -> Result<(Vec<u8>, String)> {
    let mut tar = tar::Builder::new(flate2::write::GzEncoder::new(
        Vec::new(),
        Default::default(),
    ));
    for name in names {
        let script = format!("echo {name}");
        let mut header = tar::Header::new_gnu();
        header.set_size(script.len() as u64);
        tar.append_data(
            &mut header,
            format!("controller-tools/envtest/{name}"),
            script.as_bytes(),
        )?;
    }
    let bytes = tar.into_inner()?.finish()?;
    let sha512 = hex::encode(Sha512::digest(&bytes));
    Ok((bytes, sha512))
}

#[tokio::test]
async fn the_envtest_archive_is_unpacked_only_when_it_is_right() -> Result<()> {
    let (whole, whole_sum) = archive(&["etcd", "kube-apiserver", "kubectl"])?;
    let (partial, partial_sum) = archive(&["etcd"])?;
    let router = axum::Router::new()
        .route(
            "/release",
            axum::routing::get(async || axum::response::Redirect::to("/whole")),
        )
        .route("/whole", axum::routing::get(async || whole))
        .route("/partial", axum::routing::get(async || partial));
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let server = format!("http://{}", listener.local_addr()?);
    let _serving = Task::spawn(async { axum::serve(listener, router).await.unwrap() });

    let scratch = Scratch::new()?;
    let folder = scratch.path().join("envtest");
    let download = async |path, sha512| {
        programs::download_envtest(&format!("{server}{path}"), sha512, &folder).await
    };
    let refusal = async |path, sha512| format!("{:#}", download(path, sha512).await.unwrap_err());
    assert!(refusal("/missing", &whole_sum).await.contains("404"));
    assert!(
        refusal("/release", &partial_sum)
            .await
            .contains("wrong checksum")
    );
    assert!(!folder.exists());
    assert!(
        refusal("/partial", &partial_sum)
            .await
            .contains("lacks kube-apiserver, kubectl")
    );

    download("/release", &whole_sum).await?;
    let output = Command::new("sh")
        .args(["-c", "./kubectl"])
        .current_dir(&folder)
        .output()?;
    assert_eq!(output.stdout, b"kubectl\n");
    Ok(())
}

#[test]
fn a_missing_program_comes_with_a_hint() {
    let error = programs::find("kube-nonesuch").unwrap_err().to_string();
    assert!(
        error.contains("conda-forge's package `kubernetes-server="),
        "{error}"
    );
}
