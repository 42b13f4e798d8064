//! Generates the gRPC code with a compiler written in Rust, so that building needs no protoc.

use std::{env, error::Error, fs, path::PathBuf};

use protox::prost::Message;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo:rerun-if-changed=proto");
    let descriptors = protox::compile(["policyc/v1/service.proto"], ["proto"])?;
    fs::write(PathBuf::from(env::var("OUT_DIR")?).join("descriptors.bin"), descriptors.encode_to_vec())?;
    let mut messages = tonic_prost_build::Config::new();
    messages.enable_type_names();
    let services = tonic_prost_build::configure().codec_path("crate::grpc::codec::Codec");
    services.compile_fds_with_config(descriptors, messages)?;
    Ok(())
}
