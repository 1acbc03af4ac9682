//! The way to AWS.

use aws_config::sts::AssumeRoleProvider;
use aws_config::{Region, SdkConfig};
use aws_sdk_ec2::config::SharedCredentialsProvider;

use super::CloudSettings;

/// Makes no call.
pub async fn sdk_config(settings: &CloudSettings) -> SdkConfig {
    let mut config: SdkConfig = aws_config::from_env()
        .region(Region::new(settings.region.clone()))
        .load()
        .await;
    if let Some(role_arn) = &settings.role_arn {
        let role = AssumeRoleProvider::builder(role_arn)
            .session_name("muster-operator")
            .configure(&config);
        let role = SharedCredentialsProvider::new(role.build().await);
        config = config.into_builder().credentials_provider(role).build();
    }
    config
}
