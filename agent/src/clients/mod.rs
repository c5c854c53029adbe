//! What the agent reaches outside itself: EC2's metadata, Kubernetes, the disk, systemd and webhooks.

pub(crate) mod command;
pub(crate) mod events;
pub(crate) mod health;
pub(crate) mod health_node;
pub(crate) mod imds;
pub(crate) mod journal;
pub(crate) mod kube_node;
pub(crate) mod metrics;
pub(crate) mod service;
pub(crate) mod webhook;
