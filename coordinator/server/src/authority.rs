//! The agents' certificate authority, which lives in a Secret.

use anyhow::{Context, Result};
use drover_endpoint::Authority;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, Client};

const NAME: &str = "drover-ca";
const CERTIFICATE: &str = "tls.crt";
const KEY: &str = "tls.key";

/// Makes one on the first run. One that cannot be read is never replaced, because the user data of
/// every running node trusts it.
pub async fn load_or_create(client: Client, namespace: &str, cluster: &str) -> Result<Authority> {
    let secrets = Api::<Secret>::namespaced(client, namespace);
    let found = secrets
        .get_opt(NAME)
        .await
        .with_context(|| format!("cannot read the Secret {namespace}/{NAME}"))?;
    if let Some(secret) = found {
        return read(&secret).with_context(|| format!("the Secret {namespace}/{NAME} holds no usable CA; restore it, or delete it and replace every node"));
    }
    let authority = Authority::generate(cluster)?;
    let secret = Secret {
        metadata: ObjectMeta {
            name: Some(NAME.to_owned()),
            ..ObjectMeta::default()
        },
        type_: Some("kubernetes.io/tls".to_owned()),
        string_data: Some(
            [
                (
                    CERTIFICATE.to_owned(),
                    authority.certificate_pem().to_owned(),
                ),
                (KEY.to_owned(), authority.key_pem()),
            ]
            .into(),
        ),
        ..Secret::default()
    };
    secrets
        .create(&PostParams::default(), &secret)
        .await
        .with_context(|| format!("cannot create the Secret {namespace}/{NAME}"))?;
    Ok(authority)
}

fn read(secret: &Secret) -> Result<Authority> {
    let text = |key: &str| -> Result<&str> {
        let bytes = secret
            .data
            .as_ref()
            .and_then(|data| data.get(key))
            .with_context(|| format!("it has no {key}"))?;
        Ok(str::from_utf8(&bytes.0)?)
    };
    Ok(Authority::from_pem(text(CERTIFICATE)?, text(KEY)?)?)
}
