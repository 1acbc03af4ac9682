//! The simulated metadata service, as the SDK's client and a plain one see it.

use std::net::Ipv4Addr;

use anyhow::Result;
use aws_sdk_ec2::config::ProvideCredentials;
use muster_testbed::Cloud;
use muster_testbed::cloud::NODE_KEY;

#[tokio::test]
async fn the_sdk_reads_an_instances_identity_and_role() -> Result<()> {
    let cloud = Cloud::start()?;
    let instance = cloud.launch();
    let mut server = cloud.imds_server(&instance.id, Ipv4Addr::LOCALHOST)?;
    let client = |endpoint| {
        aws_config::imds::Client::builder()
            .endpoint(endpoint)
            .unwrap()
            .build()
    };
    let id = async |endpoint| {
        client(endpoint)
            .get("/latest/meta-data/instance-id")
            .await
            .map(String::from)
    };
    assert!(id(server.endpoint()).await.is_err());
    server.listen()?;
    assert_eq!(id(server.endpoint()).await?, instance.id);
    assert_eq!(id(cloud.endpoint()).await?, cloud.own_instance_id());

    let provider = aws_config::imds::credentials::ImdsCredentialsProvider::builder();
    let provider = provider.imds_client(client(server.endpoint())).build();
    assert_eq!(
        provider.provide_credentials().await?.access_key_id(),
        NODE_KEY
    );
    Ok(())
}

#[tokio::test]
async fn a_token_is_needed_and_works_on_one_instance_until_it_expires() -> Result<()> {
    let cloud = Cloud::start()?;
    let own = cloud
        .launch_with(|instance| instance.imds.user_data = Some(vec![0x1f, 0x8b, 0xff]))
        .id;
    let other = cloud.launch().id;
    let http = reqwest::Client::builder().no_proxy().build()?;
    let put = || http.put(format!("{}/latest/api/token", cloud.imds_endpoint(&own)));
    assert_eq!(put().send().await?.status(), 400);
    let with_ttl = put().header("X-aws-ec2-metadata-token-ttl-seconds", "21600");
    let token = with_ttl.send().await?.text().await?;
    let get = async |id: &str, token: &str| {
        let request = http.get(format!("{}/latest/user-data", cloud.imds_endpoint(id)));
        request
            .header("X-aws-ec2-metadata-token", token)
            .send()
            .await
            .unwrap()
    };
    assert_eq!(
        get(&own, &token).await.bytes().await?[..],
        [0x1f, 0x8b, 0xff]
    );
    assert_eq!(get(&own, "").await.status(), 401);
    assert_eq!(get(&other, &token).await.status(), 401);
    cloud.update(&own, |instance| instance.imds.refuse = Some((429, 1)));
    assert_eq!(get(&own, &token).await.status(), 429);
    assert_eq!(get(&own, &token).await.status(), 200);
    cloud.update(&own, |instance| instance.imds.token_generation += 1);
    assert_eq!(get(&own, &token).await.status(), 401);
    Ok(())
}
