//! IMDSv2: the token exchange, its faults, and each instance's view of itself.

use std::time::{Duration, Instant};

use axum::response::{IntoResponse, Response};
use http::{HeaderMap, Method, StatusCode};
use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use super::instance::{Instance, Interface};
use super::{ACCOUNT, NODE_KEY, Shared, World};

const TTL_HEADER: &str = "x-aws-ec2-metadata-token-ttl-seconds";
const ROLE: &str = "nodes";

/// One request to an instance's metadata service.
#[derive(Clone, Debug)]
pub struct ImdsRequest {
    /// After `/latest/`.
    pub path: String,
    /// 0 if it was never answered.
    pub status: u16,
    pub at: Instant,
}

pub(super) struct Token {
    generation: u32,
    expires: Instant,
    uses: u32,
}

/// What one instance's service has given out and been asked.
#[derive(Default)]
pub(super) struct Session {
    tokens: Vec<Token>,
    pub requests: Vec<ImdsRequest>,
}

pub(super) async fn answer(
    shared: Shared,
    id: &str,
    method: &Method,
    path: &str,
    headers: &HeaderMap,
) -> Response {
    let path = path.strip_prefix("/latest/").unwrap_or(path);
    let (result, delay) = {
        let mut world = shared.lock();
        let World {
            instances,
            imds_sessions,
            ..
        } = &mut *world;
        let Some(instance) = instances.get_mut(id) else {
            return StatusCode::NOT_FOUND.into_response();
        };
        let session = imds_sessions.entry(id.into()).or_default();
        let hangs = instance.imds.hang_token && method == Method::PUT;
        let result = (!hangs).then(|| decide(instance, session, method, path, headers));
        session.requests.push(ImdsRequest {
            path: path.into(),
            status: (result.as_ref()).map_or(0, |result| *result.as_ref().err().unwrap_or(&200)),
            at: Instant::now(),
        });
        (result, instance.imds.delay)
    };
    if !delay.is_zero() {
        tokio::time::sleep(delay).await;
    }
    match result {
        None => std::future::pending().await,
        Some(Ok(body)) => {
            let mut response = ([("content-type", "text/plain")], body).into_response();
            if let Some(ttl) = headers.get(TTL_HEADER) {
                response.headers_mut().insert(TTL_HEADER, ttl.clone());
            }
            response
        }
        Some(Err(status)) => {
            let status = StatusCode::from_u16(status).unwrap_or(StatusCode::BAD_GATEWAY);
            let page = format!("<html>\n<head><title>{status}</title></head>\n</html>\n");
            (status, [("content-type", "text/html")], page).into_response()
        }
    }
}

fn decide(
    instance: &mut Instance,
    session: &mut Session,
    method: &Method,
    path: &str,
    headers: &HeaderMap,
) -> Result<Vec<u8>, u16> {
    if let Some((status, times @ 1..)) = &mut instance.imds.refuse {
        *times -= 1;
        return Err(*status);
    }
    let header = |name| headers.get(name)?.to_str().ok();
    if method == Method::PUT {
        if path != "api/token" || headers.contains_key("x-forwarded-for") {
            return Err(403);
        }
        let ttl = header(TTL_HEADER).and_then(|ttl| ttl.parse().ok());
        let ttl = ttl.filter(|ttl| (1..=21_600).contains(ttl)).ok_or(400u16)?;
        session.tokens.push(Token {
            generation: instance.imds.token_generation,
            expires: Instant::now() + Duration::from_secs(ttl),
            uses: 0,
        });
        return Ok(format!("{}={}", instance.id, session.tokens.len() - 1).into());
    }
    let token = header("x-aws-ec2-metadata-token").and_then(|token| {
        let index = token.strip_prefix(&instance.id)?.strip_prefix('=')?;
        session.tokens.get_mut(index.parse::<usize>().ok()?)
    });
    let token = token.ok_or(401u16)?;
    token.uses += 1;
    if token.generation != instance.imds.token_generation
        || token.expires < Instant::now()
        || (instance.imds.token_uses).is_some_and(|limit| token.uses > limit)
    {
        return Err(401);
    }
    let path = path.trim_end_matches('/');
    let mut overrides = instance.imds.overrides.iter();
    match overrides.find(|(key, _)| key.trim_end_matches('/') == path) {
        Some((_, text)) => text.clone().map(Into::into),
        None if path == "user-data" => instance.imds.user_data.clone(),
        None if path == "dynamic/instance-identity/document" => Some(identity(instance).into()),
        None => (path.strip_prefix("meta-data/"))
            .and_then(|path| meta_data(instance, path))
            .map(Into::into),
    }
    .ok_or(404)
}

fn meta_data(instance: &Instance, path: &str) -> Option<String> {
    if let Some(rest) = path.strip_prefix("network/interfaces/macs/") {
        let (mac, key) = rest.split_once('/')?;
        let interface = instance.interfaces.iter().find(|one| one.mac() == mac)?;
        return interface_data(instance, interface, key);
    }
    Some(match path {
        "instance-id" => instance.id.clone(),
        "instance-type" => instance.instance_type.clone(),
        "ami-id" => "ami-0123456789abcdef0".into(),
        "instance-life-cycle" => if instance.spot { "spot" } else { "on-demand" }.into(),
        "placement/availability-zone" => instance.zone.clone(),
        "placement/availability-zone-id" => instance.zone_id(),
        "placement/region" => instance.region().into(),
        "hostname" | "local-hostname" => instance.private_dns_name.clone(),
        "mac" => instance.primary_interface()?.mac(),
        "local-ipv4" => instance.ipv4()?.to_string(),
        "ipv6" => instance.ipv6()?.to_string(),
        "public-ipv4" => instance.public_ip?.to_string(),
        "public-hostname" => instance.public_dns_name.clone()?,
        "services/partition" => "aws".into(),
        "services/domain" => "amazonaws.com".into(),
        "autoscaling/target-lifecycle-state" => instance.imds.target_lifecycle_state.clone()?,
        "network/interfaces/macs" => {
            let mut macs: Vec<_> = instance
                .interfaces
                .iter()
                .map(|one| one.mac() + "/")
                .collect();
            macs.sort();
            lines(&macs)?
        }
        "iam/security-credentials" => ROLE.into(),
        _ if path.strip_prefix("iam/security-credentials/") == Some(ROLE) => credentials(),
        _ => return None,
    })
}

fn interface_data(instance: &Instance, interface: &Interface, key: &str) -> Option<String> {
    // A detached interface stays listed for a while, with nothing under it.
    if interface.status != "in-use" {
        return None;
    }
    let several_cards = instance.interfaces.iter().any(|one| one.card != 0);
    let primary = interface.mac() == instance.primary_interface()?.mac();
    match key {
        "mac" => Some(interface.mac()),
        "device-number" => Some(interface.device.to_string()),
        "network-card" if several_cards => Some(interface.card.to_string()),
        "local-ipv4s" => lines(&interface.ipv4s),
        "ipv6s" => lines(&interface.ipv6s),
        "public-ipv4s" if primary => Some(instance.public_ip?.to_string()),
        _ => None,
    }
}

fn lines(items: &[impl ToString]) -> Option<String> {
    let lines: Vec<String> = items.iter().map(ToString::to_string).collect();
    (!lines.is_empty()).then(|| lines.join("\n"))
}

fn whole_seconds(time: Timestamp) -> String {
    time.strftime("%Y-%m-%dT%H:%M:%SZ").to_string()
}

fn identity(instance: &Instance) -> String {
    let document = json!({
        "accountId": ACCOUNT,
        "architecture": "x86_64",
        "availabilityZone": instance.zone,
        "billingProducts": null,
        "devpayProductCodes": null,
        "marketplaceProductCodes": null,
        "imageId": "ami-0123456789abcdef0",
        "instanceId": instance.id,
        "instanceType": instance.instance_type,
        "kernelId": null,
        "pendingTime": whole_seconds(instance.launched_at),
        "privateIp": instance.ipv4(),
        "ramdiskId": null,
        "region": instance.region(),
        "version": "2017-09-30",
    });
    format!("{document:#}")
}

fn credentials() -> String {
    let now = Timestamp::now();
    let credentials = json!({
        "Code": "Success",
        "LastUpdated": whole_seconds(now),
        "Type": "AWS-HMAC",
        "AccessKeyId": NODE_KEY,
        "SecretAccessKey": "dummy",
        "Token": "dummy",
        "Expiration": whole_seconds(now + SignedDuration::from_hours(6)),
    });
    format!("{credentials:#}")
}
