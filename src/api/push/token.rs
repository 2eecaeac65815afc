//! The bearer token of `push.token_file`.

use http::HeaderValue;
use parking_lot::RwLock;

use crate::config::Push;
use crate::record::GroupName;
use crate::secrets::{File, Watch};

pub struct Token {
    file: File,
    watch: tokio::sync::Mutex<Watch>,
    authorization: RwLock<HeaderValue>,
}

impl Token {
    /// `None` where the group has no such file.
    pub fn new(group: &GroupName, settings: &Push) -> Result<Option<Self>, String> {
        let Some(file) = File::named(&format!("groups.{group}.push.token_file"), &settings.token_file) else {
            return Ok(None);
        };
        let watch = Watch::new([file.clone()]).into();
        Ok(Some(Self { authorization: read(&file)?.into(), file, watch }))
    }

    pub fn authorization(&self) -> HeaderValue {
        self.authorization.read().clone()
    }

    /// Never returns. A file that cannot be used leaves the last token in place.
    pub async fn keep_current(&self) {
        loop {
            self.watch.lock().await.changed().await;
            let file = self.file.clone();
            match tokio::task::spawn_blocking(move || read(&file)).await {
                Ok(Ok(authorization)) => {
                    *self.authorization.write() = authorization;
                    tracing::info!("{}", self.file.fault("read the changed token"));
                }
                Ok(Err(fault)) => tracing::error!("{fault}; push goes on with the last token"),
                Err(_) => {}
            }
        }
    }
}

fn read(file: &File) -> Result<HeaderValue, String> {
    let line = file.line()?;
    let token = Some(line.trim()).filter(|token| !token.is_empty() && token.bytes().all(|it| it.is_ascii_graphic()));
    let authorization = token.and_then(|token| HeaderValue::try_from(format!("Bearer {token}")).ok());
    let mut authorization =
        authorization.ok_or_else(|| file.fault("a token must be printable ASCII, with no space"))?;
    authorization.set_sensitive(true);
    Ok(authorization)
}
