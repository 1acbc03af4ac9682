//! What kops's agent on a node says to kops-controller, with the timeouts and pauses of kops 1.36.
//!
//! To spare the cores, all nodes share one key pair and one pool of connections.

use std::time::Duration;

use anyhow::{Context, Result};
use bytes::Bytes;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{CLIENT_CERTIFICATE, SERVING_CERTIFICATE, Tally, certificates, token};
use crate::cloud::Instance;
use crate::port::Port;

const API_VERSION: &str = "bootstrap.kops.k8s.io/v1alpha1";
const TIMEOUT: Duration = Duration::from_secs(15);
/// After a request that got no answer. It doubles each time.
const FIRST_BACKOFF: Duration = Duration::from_secs(1);
const JITTER: f64 = 0.1;

struct Step {
    body: Bytes,
    pause_after_refusal: Duration,
}

pub(super) struct Agent {
    http: reqwest::Client,
    url: String,
    config: Step,
    certificates: Step,
}

impl Agent {
    pub fn new(controller: &Port, ca_certificate: &str) -> Result<Self> {
        let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
        // kops wants this label on a key of any type.
        let key = key.public_key_pem().replace("PUBLIC KEY", "RSA PUBLIC KEY");
        let keys = json!({CLIENT_CERTIFICATE: key, SERVING_CERTIFICATE: key});
        let step = |body: Value, pause| Step {
            body: body.to_string().into(),
            pause_after_refusal: Duration::from_secs(pause),
        };
        let http = reqwest::Client::builder()
            .no_proxy()
            .http1_only()
            .pool_max_idle_per_host(64)
            .tls_certs_only([reqwest::Certificate::from_pem(ca_certificate.as_bytes())?])
            .timeout(TIMEOUT);
        Ok(Self {
            http: http.build()?,
            url: format!("https://127.0.0.1:{controller}/bootstrap"),
            config: step(
                json!({"apiVersion": API_VERSION, "includeNodeConfig": true}),
                30,
            ),
            certificates: step(json!({"apiVersion": API_VERSION, "certs": keys}), 10),
        })
    }

    /// Returns once the node has its config and its certificates.
    pub async fn bootstrap(&self, instance: &Instance, tally: &Mutex<Tally>) -> Result<()> {
        self.insist(&self.config, instance, tally).await?;
        let answer = self.insist(&self.certificates, instance, tally).await?;
        let issued = |name: &str| {
            (answer["Certs"][name].as_str()).with_context(|| format!("no {name} certificate came"))
        };
        let (client, serving) = (issued(CLIENT_CERTIFICATE)?, issued(SERVING_CERTIFICATE)?);
        let are_its_own = certificates::belong_to(instance, client, serving)?;
        let mut tally = tally.lock();
        tally.certified += 1;
        tally.misnamed += usize::from(!are_its_own);
        Ok(())
    }

    async fn insist(
        &self,
        step: &Step,
        instance: &Instance,
        tally: &Mutex<Tally>,
    ) -> Result<Value> {
        let token = token::make(&instance.id, &step.body);
        let mut backoff = FIRST_BACKOFF;
        loop {
            let request = (self.http.post(&self.url))
                .header("Content-Type", "application/json")
                .header("Authorization", &token)
                .body(step.body.clone());
            let exchange = async {
                let response = request.send().await?;
                reqwest::Result::Ok((response.status(), response.bytes().await?))
            };
            let pause = match exchange.await {
                Ok((status, body)) if status.is_success() => {
                    return Ok(serde_json::from_slice(&body)?);
                }
                Ok(_) => {
                    tally.lock().refusals += 1;
                    backoff = FIRST_BACKOFF;
                    step.pause_after_refusal
                }
                Err(_) => {
                    tally.lock().unanswered += 1;
                    let pause = backoff.mul_f64(1.0 + JITTER * fastrand::f64());
                    backoff *= 2;
                    pause
                }
            };
            tokio::time::sleep(pause).await;
        }
    }
}
