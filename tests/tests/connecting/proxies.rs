//! Go never proxies loopback, so the API server goes by `0.0.0.0`, which on Linux leads there too.

use muster_testbed::{Port, Process, eventually, programs};
use serde_json::{Value, json};

use crate::clients::Clients;

const PROXIED: &str = "http 0.0.0.0";
const DIRECT: &str = "direct";

fn server_at(clients: &Clients, host: &str) -> Value {
    let server = format!("https://{host}:{}", clients.bed.plane.port());
    clients.kubeconfig(json!({"server": server, "tls-server-name": "localhost"}))
}

#[tokio::test(flavor = "multi_thread")]
async fn proxy_variables_choose_the_route_that_kubectl_takes() {
    let clients = Clients::start().await;
    clients.save(server_at(&clients, "0.0.0.0"));
    for (variables, route) in [
        ("HTTPS_PROXY=http://@PROXY", PROXIED),
        ("https_proxy=@PROXY", PROXIED),
        ("HTTPS_PROXY=;https_proxy=HTTP://@PROXY/", PROXIED),
        ("HTTPS_PROXY=@PROXY;https_proxy=socks5://@PROXY", PROXIED),
        ("HTTP_PROXY=@PROXY;ALL_PROXY=@PROXY", DIRECT),
        ("HTTPS_PROXY=socks5://@PROXY", "socks 0.0.0.0"),
        (
            "HTTPS_PROXY=http://me:a%2Fb@c!@@PROXY",
            "http me:a/b@c!@0.0.0.0",
        ),
        ("HTTPS_PROXY=me@@PROXY", "http me:@0.0.0.0"),
        ("HTTPS_PROXY=@PROXY;NO_PROXY=10.0.0.0/8,127.0.0.1,", PROXIED),
        (
            "HTTPS_PROXY=@PROXY;NO_PROXY=10.*,<local>,a/b,:1,,0.0.0.0:1",
            PROXIED,
        ),
        ("HTTPS_PROXY=@PROXY;NO_PROXY=a;no_proxy=*", PROXIED),
        ("HTTPS_PROXY=@PROXY;NO_PROXY=;no_proxy=a, * ", DIRECT),
        ("HTTPS_PROXY=@PROXY;NO_PROXY=a, 0.1.2.3/8 ,", DIRECT),
        ("HTTPS_PROXY=@PROXY;NO_PROXY=0.0.0.0:@PORT", DIRECT),
        ("HTTPS_PROXY=no such proxy;NO_PROXY=0.0.0.0", DIRECT),
    ] {
        clients.all_reach("an address", variables, route).await;
    }
    let socks_user = "HTTPS_PROXY=socks5://me:s3cret@@PROXY";
    clients.ours_refuse(socks_user, "use an HTTP proxy").await;

    for host in ["127.0.0.1", "localhost"] {
        clients.save(server_at(&clients, host));
        let variables = "HTTPS_PROXY=@PROXY;NO_PROXY=10.0.0.0/8,";
        clients.all_reach(host, variables, DIRECT).await;
    }
    for (scheme, route) in [("http", "http 127.0.0.1"), ("socks5", "socks 127.0.0.1")] {
        let url = format!("{scheme}://{}", clients.proxy.address);
        clients.save(clients.kubeconfig(json!({"proxy-url": url})));
        clients.all_reach("proxy-url", "NO_PROXY=*", route).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs unshare and user namespaces; .ci/run runs it"]
async fn no_proxy_exempts_the_names_that_it_does_for_kubectl() {
    const PROXIED: &str = "http api.muster.test";
    let mut clients = Clients::start().await;
    clients.resolve("localhost api.muster.test");
    clients.save(server_at(&clients, "api.muster.test"));
    for (no_proxy, route) in [
        ("api.muster.test", DIRECT),
        ("Muster.TEST,", DIRECT),
        (".muster.test", DIRECT),
        ("*.muster.test:@PORT", DIRECT),
        (".api.muster.test,*.api.muster.test", PROXIED),
        ("ster.test,*ster.test,api.*,muster.test:1", PROXIED),
        ("127.0.0.0/8,https://api.muster.test", PROXIED),
    ] {
        let variables = format!("HTTPS_PROXY=@PROXY;NO_PROXY={no_proxy}");
        clients.all_reach("a name", &variables, route).await;
    }
    // They mean the same, but an older kubectl's Go knows only the first.
    let socks = match programs::kubernetes_minor().unwrap() {
        ..32 => "HTTPS_PROXY=socks5://@PROXY",
        _ => "HTTPS_PROXY=socks5h://@PROXY",
    };
    clients
        .all_reach("a name", socks, "socks api.muster.test")
        .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_plain_server_may_have_a_path_or_no_scheme_and_gets_no_credentials() {
    let clients = Clients::start().await;
    for (prefix, server, variables, route) in [
        ("/", "0.0.0.0:PORT", "HTTPS_PROXY=@PROXY", DIRECT),
        ("/", "http://0.0.0.0:PORT", "HTTP_PROXY=@PROXY", PROXIED),
        ("/k8s/c-1/", "http://127.0.0.1:PORT/k8s/c-1/", "", DIRECT),
    ] {
        let port = Port::reserve().unwrap();
        let mut command = clients.bed.plane.kubectl_command();
        command.args(["proxy", "--accept-hosts=.*", "--api-prefix", prefix]);
        let front = Process::spawn(command.arg(format!("--port={port}"))).unwrap();
        eventually("it serves", async || front.stdout().contains("Starting")).await;
        let server = server.replace("PORT", &port.to_string());
        let mut kubeconfig = clients.kubeconfig(json!({"server": server}));
        // Passed on, this would be refused.
        kubeconfig["users"][0]["user"] = json!({"token": "wrong"});
        clients.save(kubeconfig);
        clients.all_reach(&server, variables, route).await;
    }
}
