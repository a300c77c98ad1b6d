//! Loads protobuf message types from a file, and finds one by its Java class name or its protobuf name.
//!
//! Flink's option names a generated Java class, so this file reproduces how `protoc` names those classes.

use std::path::Path;

use prost_reflect::prost::Message;
use prost_reflect::prost_types::FileDescriptorSet;
use prost_reflect::{DescriptorPool, FileDescriptor, MessageDescriptor};
use protox::Compiler;
use protox::file::{ChainFileResolver, DescriptorSetFileResolver, GoogleFileResolver};

use crate::error::{Error, Result};
use crate::format::binary::catch_library_panic;

/// Reads a `.proto` file, or a descriptor set if the name has any other ending. Google's well-known types are
/// built in.
pub(super) fn load(path: &Path) -> Result<DescriptorPool> {
    let unreadable = |error| Error::invalid(format!("cannot read {}: {error}", path.display()));
    // The compiler gives the file, line and column only in its debug form.
    let invalid = |error: protox::Error| Error::invalid(format!("{error:?}"));
    let bytes = std::fs::read(path).map_err(unreadable)?;
    catch_library_panic(path.display(), || {
        let (mut compiler, files) = if path.extension().is_some_and(|extension| extension == "proto") {
            // Imports are often written from the root of a tree of packages, which is some folder above.
            let path = std::path::absolute(path).map_err(unreadable)?;
            let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
            (Compiler::new(path.ancestors().skip(1)).map_err(invalid)?, vec![name])
        } else {
            let set = FileDescriptorSet::decode(&bytes[..]).ok().filter(|set| !set.file.is_empty());
            let set = set.ok_or_else(|| {
                Error::invalid(format!("{} is not a descriptor set", path.display()))
                    .hint("name a file that ends in .proto, or one made by protoc --descriptor_set_out")
            })?;
            let names = set.file.iter().map(|file| file.name().to_owned()).collect();
            let mut resolver = ChainFileResolver::new();
            resolver.add(DescriptorSetFileResolver::new(set));
            resolver.add(GoogleFileResolver::new());
            (Compiler::with_file_resolver(resolver), names)
        };
        Ok(compiler.open_files(files).map_err(invalid)?.descriptor_pool())
    })
}

/// Finds the message that `protoc` makes a Java class of this name for, or else the one of this full name.
/// A nested class may follow a `$` or a dot.
pub(super) fn find_message(pool: &DescriptorPool, name: &str) -> Result<MessageDescriptor> {
    let (mut classes, dotted) = (Vec::new(), name.trim().replace('$', "."));
    for file in pool.files() {
        let (prefix, package) = (java_prefix(&file), file.package_name());
        for message in pool.all_messages().filter(|message| message.parent_file() == file) {
            let nested = message.full_name()[package.len()..].trim_start_matches('.').replace('.', "$");
            classes.push((format!("{prefix}{nested}"), message));
        }
    }
    let class = classes.iter().find(|(class, _)| class.replace('$', ".") == dotted);
    class.map(|(_, message)| message.clone()).or_else(|| pool.get_message_by_name(&dotted)).ok_or_else(|| {
        match classes.iter().find(|(_, message)| dotted.rsplit('.').next() == Some(message.name())) {
            Some((class, _)) => {
                Error::invalid(format!("unknown message '{name}'")).hint(format!("did you mean '{class}'?"))
            }
            None => Error::unknown("message", name, classes.iter().map(|(class, _)| class)),
        }
    })
}

/// Returns the text that precedes the name of a top-level message of `file` in the name of its Java class.
fn java_prefix(file: &FileDescriptor) -> String {
    let options = file.file_descriptor_proto().options.clone().unwrap_or_default();
    let package = options.java_package.as_deref().unwrap_or(file.package_name());
    let dot = if package.is_empty() { "" } else { "." };
    if options.java_multiple_files() {
        return format!("{package}{dot}");
    }
    let outer = options.java_outer_classname.clone().unwrap_or_else(|| default_outer_class(file));
    format!("{package}{dot}{outer}$")
}

/// The file's name in camel case, followed by `OuterClass` if the file defines something of that name.
fn default_outer_class(file: &FileDescriptor) -> String {
    let base = file.name().rsplit('/').next().unwrap_or_default();
    let (mut class, mut starts_word) = (String::new(), true);
    for c in base.strip_suffix(".proto").unwrap_or(base).chars() {
        if c.is_ascii_alphanumeric() {
            class.push(if starts_word { c.to_ascii_uppercase() } else { c });
        }
        starts_word = !c.is_ascii_alphabetic();
    }
    let pool = file.parent_pool();
    let is_taken = pool.all_messages().any(|other| other.name() == class && other.parent_file() == *file)
        || pool.all_enums().any(|other| other.name() == class && other.parent_file() == *file)
        || file.services().any(|other| other.name() == class);
    if is_taken { class + "OuterClass" } else { class }
}
