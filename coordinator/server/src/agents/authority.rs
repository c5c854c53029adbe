//! The agents' certificate authority, which lives in a Secret.

use anyhow::{Context, Result};
use drover_endpoint::Authority;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, Client};

const NAME: &str = "drover-ca";
const CERTIFICATE: &str = "tls.crt";
const KEY: &str = "tls.key";
/// Absent or empty until the first rotation.
const BRIDGES: &str = "bridges.crt";

/// Makes one on the first run. One that cannot be read is never replaced, because the user data of
/// every running node trusts it.
pub async fn load_or_create(client: Client, namespace: &str, cluster: &str) -> Result<Authority> {
    let secrets = Api::<Secret>::namespaced(client, namespace);
    let found = secrets.get_opt(NAME).await;
    if let Some(secret) =
        found.with_context(|| format!("cannot read the Secret {namespace}/{NAME}"))?
    {
        return read(&secret, namespace);
    }
    let authority = Authority::generate(cluster)?;
    let mut secret = Secret {
        metadata: ObjectMeta { name: Some(NAME.to_owned()), ..ObjectMeta::default() },
        type_: Some("kubernetes.io/tls".to_owned()),
        ..Secret::default()
    };
    write(&authority, &mut secret);
    let created = secrets.create(&PostParams::default(), &secret).await;
    created.with_context(|| format!("cannot create the Secret {namespace}/{NAME}"))?;
    Ok(authority)
}

/// Replaces the stored key in one write, which fails if the Secret has changed meanwhile.
pub async fn rotate(client: Client, namespace: &str) -> Result<()> {
    let secrets = Api::<Secret>::namespaced(client, namespace);
    let mut secret = secrets.get(NAME).await.with_context(|| {
        format!("cannot read the Secret {namespace}/{NAME}; give the coordinator's --namespace")
    })?;
    write(&read(&secret, namespace)?.rotate()?, &mut secret);
    let replaced = secrets.replace(NAME, &PostParams::default(), &secret).await;
    replaced.with_context(|| format!("cannot update the Secret {namespace}/{NAME}"))?;
    Ok(())
}

fn write(authority: &Authority, secret: &mut Secret) {
    let parts = [
        (CERTIFICATE, authority.certificate_pem()),
        (KEY, &authority.key_pem()),
        (BRIDGES, &authority.bridges_pem()),
    ];
    let parts = parts.map(|(key, text)| (key.to_owned(), ByteString(text.into())));
    secret.data.get_or_insert_default().extend(parts);
}

fn read(secret: &Secret, namespace: &str) -> Result<Authority> {
    let text = |key: &str| {
        let bytes = secret.data.as_ref().and_then(|data| data.get(key));
        bytes.map(|bytes| String::from_utf8_lossy(&bytes.0))
    };
    let parse = || -> Result<Authority> {
        let required = |key: &str| text(key).with_context(|| format!("it has no {key}"));
        let authority = Authority::from_pem(&required(CERTIFICATE)?, &required(KEY)?)?;
        Ok(authority.with_bridges(&text(BRIDGES).unwrap_or_default()))
    };
    parse().with_context(|| {
        format!("the Secret {namespace}/{NAME} holds no usable CA; restore it, or delete it and replace every node")
    })
}
