//! Only the right credentials may list Nodes, so being let in shows which were used.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::clients::Clients;

const DIRECT: &str = "direct";

#[tokio::test(flavor = "multi_thread")]
async fn files_are_found_merged_and_read_as_by_kubectl() {
    let clients = Clients::start().await;
    let (folder, whole) = (&clients.folder, clients.kubeconfig(json!({})));
    let write = |name, content: String| folder.write(name, content).unwrap().display().to_string();

    let yaml = clients
        .bed
        .plane
        .kubectl(&["config", "view", "--raw"])
        .unwrap();
    clients.save(format!("\u{feff}{}", yaml.replace('\n', "\r\n")));
    clients.all_reach("BOM and CRLF", "", DIRECT).await;

    let users = json!({"current-context": "", "users": whole["users"]});
    let mut rest = whole.clone();
    rest["users"][0]["user"] = json!({"token": "wrong"});
    let list = [
        folder.path().join("missing").display().to_string(),
        String::new(),
        write("empty", String::new()),
        write("users", users.to_string()),
        write("rest", rest.to_string()),
        write("late", json!({"current-context": "other"}).to_string()),
    ];
    let variables = format!("KUBECONFIG={}", list.join(":"));
    clients.all_reach("a list", &variables, DIRECT).await;

    let mut in_files = clients.kubeconfig(json!({
        "certificate-authority-data": "", "certificate-authority": "ca.pem",
        "tls-server-name": "", "proxy-url": "",
    }));
    write(
        "ca.pem",
        clients.bed.plane.ca_certificate().replace('\n', "\r\n"),
    );
    for name in ["client-certificate", "client-key"] {
        let data = whole["users"][0]["user"][format!("{name}-data")].as_str();
        folder
            .write(name, BASE64_STANDARD.decode(data.unwrap()).unwrap())
            .unwrap();
    }
    in_files["users"][0]["user"] = json!({
        "client-certificate": "./client-certificate", "client-key": "client-key",
        "token": "", "tokenFile": "", "username": "", "password": "", "as": "",
    });
    clients.save(in_files);
    clients
        .all_reach("relative paths, empty fields", "", DIRECT)
        .await;

    let data = BASE64_STANDARD.encode(clients.bed.plane.ca_certificate());
    let folded = format!("{}\n{}\n", &data[..76], &data[76..]);
    let port = clients.bed.plane.port();
    for cluster in [
        json!({"certificate-authority-data": folded, "certificate-authority": ""}),
        json!({"server": format!("HTTPS://127.0.0.1:{port}/")}),
        json!({
            "server": format!("https://0.0.0.0:{port}"),
            "certificate-authority-data": null, "insecure-skip-tls-verify": true,
        }),
    ] {
        clients.save(clients.kubeconfig(cluster.clone()));
        clients.all_reach(&cluster.to_string(), "", DIRECT).await;
    }

    fs::create_dir_all(folder.path().join(".kube")).unwrap();
    write(".kube/config", whole.to_string());
    let [kubectl, plugin, operator] = clients
        .commands("KUBECONFIG=")
        .map(|mut one| one.output().unwrap());
    assert_eq!(
        [kubectl, plugin].map(|one| one.status.code()),
        [Some(0), Some(1)]
    );
    assert!(String::from_utf8_lossy(&operator.stderr).contains("pass --kubeconfig"));
}

#[tokio::test(flavor = "multi_thread")]
async fn the_credentials_are_those_that_kubectl_picks() {
    let clients = Clients::start().await;
    let (plane, folder) = (&clients.bed.plane, &clients.folder);
    let kubectl = |line: &str| plane.kubectl(&line.split(' ').collect::<Vec<_>>()).unwrap();
    kubectl("create serviceaccount reader");
    kubectl(
        "create clusterrolebinding reader --clusterrole=cluster-admin --serviceaccount=default:reader",
    );
    kubectl("create clusterrole impersonator --verb=impersonate --resource=users,groups");
    kubectl("create clusterrolebinding impersonator --clusterrole=impersonator --user=actor");
    let token = kubectl("create token reader").trim().to_owned();
    folder.write("token", &token).unwrap();
    folder.write("echoed", format!("{token}\r\n")).unwrap();
    let script = folder.write("plugin", "#!/bin/sh\nprintf %s \"$ANSWER\"\nexit $1\n");
    fs::set_permissions(script.unwrap(), fs::Permissions::from_mode(0o755)).unwrap();

    let version = "client.authentication.k8s.io/v1";
    let printing = |answer: String, code: &str| {
        json!({"exec": {
            "apiVersion": version, "command": "./plugin", "args": [code], "interactiveMode": "Never",
            "provideClusterInfo": true, "env": [{"name": "ANSWER", "value": answer}],
        }})
    };
    let exec = |status: Value| {
        let answer = json!({"apiVersion": version, "kind": "ExecCredential", "status": status});
        printing(answer.to_string(), "0")
    };
    let certificate_of = |user: &str, groups: &[&str]| {
        let text = fs::read(plane.kubeconfig_for(user, groups).path()).unwrap();
        serde_json::from_slice::<Value>(&text).unwrap()["users"][0]["user"].take()
    };
    let both = |mut first: Value, second: Value| {
        (first.as_object_mut().unwrap()).extend(second.as_object().unwrap().clone());
        first
    };
    let admin = certificate_of("admin", &["system:masters"]);
    let pem = |key: &str| {
        let decoded = BASE64_STANDARD.decode(admin[key].as_str().unwrap());
        String::from_utf8(decoded.unwrap()).unwrap()
    };
    let save = |user: Value| {
        let mut kubeconfig = clients.kubeconfig(json!({}));
        kubeconfig["users"][0]["user"] = user;
        clients.save(kubeconfig);
    };
    let impersonating = json!({"as": "anyone", "as-groups": ["first", "system:masters", "last"]});
    for (case, user) in [
        ("a token", json!({"token": token})),
        ("a file with a line end", json!({"tokenFile": "echoed"})),
        (
            "a file and a token",
            json!({"tokenFile": "token", "token": "wrong"}),
        ),
        (
            "a key alone",
            json!({"token": token, "client-key-data": admin["client-key-data"]}),
        ),
        (
            "exec",
            exec(json!({"token": token, "expirationTimestamp": "2099-01-01T00:00:00Z"})),
        ),
        (
            "exec with a certificate",
            exec(
                json!({"clientCertificateData": pem("client-certificate-data"), "clientKeyData": pem("client-key-data")}),
            ),
        ),
        (
            "a certificate and exec",
            both(admin.clone(), printing(String::new(), "1")),
        ),
        (
            "impersonation",
            both(certificate_of("actor", &[]), impersonating),
        ),
        (
            "oidc",
            json!({"auth-provider": {"name": "oidc", "config": {
                "id-token": token, "client-id": "any", "idp-issuer-url": plane.url(),
            }}}),
        ),
    ] {
        save(user);
        clients.all_reach(case, "", DIRECT).await;
    }
    for (code, phrase) in [("0", "printed no ExecCredential"), ("3", "exit status: 3")] {
        save(printing(r#"{"status": {"token": "s3cret""#.into(), code));
        clients.ours_refuse("", phrase).await;
    }
}
