//! Hadoop's `fs.s3a.*` keys, and their likes for OSS and COS.

use std::time::Duration;

use culvert_connector::{Error, Result};
use object_store::ClientOptions;
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey, resolve_bucket_region};
use object_store::client::{HttpConnector, ReqwestConnector};
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use url::{Host, Url};

use super::Bucket;
use super::credentials::Credentials;
use crate::hadoop::Configuration;
use crate::remote::errors::convert;
use crate::remote::transport::{DEFAULT_RETRIES, Repeating, retry_config};

/// Hadoop's default. It covers a whole request, with its body.
const TIMEOUT: Duration = Duration::from_secs(200);
const OSS_DOMAIN: &str = ".aliyuncs.com";
const COS_DOMAIN: &str = ".myqcloud.com";
const AWS_DOMAINS: [&str; 2] = [".amazonaws.com", ".amazonaws.com.cn"];

/// A key of S3A, with what means the same for OSS and for COS.
const COUNTERPARTS: [(&str, &str, &str); 5] = [
    ("endpoint", "fs.oss.endpoint", "fs.cosn.bucket.endpoint_suffix"),
    ("endpoint.region", "fs.oss.region", "fs.cosn.bucket.region"),
    ("access.key", "fs.oss.accessKeyId", "fs.cosn.userinfo.secretId"),
    ("secret.key", "fs.oss.accessKeySecret", "fs.cosn.userinfo.secretKey"),
    ("session.token", "fs.oss.securityToken", "fs.cosn.userinfo.sessionToken"),
];

/// The configuration as one bucket sees it.
pub struct Keys<'a> {
    scheme: &'static str,
    bucket: &'a str,
    configuration: &'a Configuration,
}

impl Keys<'_> {
    /// The bucket's own key wins over the general one wherever either is set, as in Hadoop.
    fn names(&self, key: &str) -> Vec<String> {
        let counterpart = COUNTERPARTS.iter().find(|(own, ..)| *own == key).filter(|_| self.scheme != "s3");
        let counterpart = counterpart.map(|&(_, oss, cos)| if self.scheme == "oss" { oss } else { cos }.to_owned());
        [format!("fs.s3a.bucket.{}.{key}", self.bucket)]
            .into_iter()
            .chain(counterpart)
            .chain([format!("fs.s3a.{key}")])
            .collect()
    }

    pub fn get<T: culvert_connector::options::OptionType>(&self, key: &str) -> Result<Option<T>> {
        self.names(key).iter().find_map(|name| self.configuration.parse(&[name]).transpose()).transpose()
    }
}

pub struct Config {
    scheme: &'static str,
    bucket: String,
    endpoint: Option<Url>,
    region: Option<String>,
    is_path_style: Option<bool>,
    credentials: Credentials,
    /// The algorithm, and any key.
    encryption: Option<(String, Option<String>)>,
    proxy: Option<String>,
    requester_pays: bool,
    pub retries: usize,
}

impl Config {
    pub fn load(scheme: &str, bucket: &str, configuration: &Configuration) -> Result<Self> {
        let scheme = ["oss", "cos"].into_iter().find(|known| scheme.starts_with(known)).unwrap_or("s3");
        let keys = Keys { scheme, bucket, configuration };
        let region: Option<String> = keys.get("endpoint.region")?;
        let variable = |name: &str| std::env::var(name).ok().filter(|value| !value.is_empty());
        let endpoint = keys.get("endpoint")?.or_else(|| match scheme {
            "cos" => region.as_ref().map(|region| format!("cos.{region}{COS_DOMAIN}")),
            _ => ["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"].into_iter().find_map(variable),
        });
        if endpoint.is_none() && scheme != "s3" {
            let name = keys.names("endpoint").swap_remove(1);
            return Err(Error::job(format!("{scheme}://{bucket} needs the setting `{name}`")));
        }
        let is_secure = keys.get("connection.ssl.enabled")?.unwrap_or(true);
        let endpoint = endpoint.map(|text| parse_endpoint(&text, is_secure)).transpose()?;
        if keys.get::<String>("acl.default")?.is_some_and(|acl| !acl.eq_ignore_ascii_case("private")) {
            return Err(Error::unsupported("the setting `fs.s3a.acl.default`"));
        }
        let either = |new, old| Ok::<Option<String>, Error>(keys.get(new)?.or(keys.get(old)?));
        let key = either("encryption.key", "server-side-encryption.key")?;
        let port: u32 = keys.get("proxy.port")?.unwrap_or(80);
        Ok(Self {
            scheme,
            bucket: bucket.to_owned(),
            region: region.or_else(|| region_in(endpoint.as_ref()?.host_str()?)),
            // It stands for every region.
            endpoint: endpoint.filter(|url| url.host_str() != Some("s3.amazonaws.com")),
            is_path_style: keys.get("path.style.access")?,
            credentials: Credentials::load(&keys)?,
            encryption: either("encryption.algorithm", "server-side-encryption-algorithm")?.map(|name| (name, key)),
            proxy: keys.get::<String>("proxy.host")?.map(|host| format!("http://{host}:{port}")),
            requester_pays: keys.get("requester.pays.enabled")?.unwrap_or(false),
            retries: keys.get("attempts.maximum")?.map_or(DEFAULT_RETRIES, |tries: usize| tries.saturating_sub(1)),
        })
    }

    pub fn root(&self) -> String {
        format!("{}://{}", self.scheme, self.bucket)
    }

    /// `None` in a cloud, where a bucket's name is enough.
    pub fn server(&self) -> Option<&str> {
        self.endpoint.as_ref().filter(|url| !is_cloud(url)).map(Url::authority)
    }

    pub async fn connect(&self) -> Result<Bucket> {
        let (provider, ambient) = self.credentials.provider(self.region.as_deref()).await;
        let named = ambient.as_ref().and_then(|ambient| ambient.endpoint_url()).map(|text| parse_endpoint(text, true));
        let endpoint = self.endpoint.clone().map(Ok).or(named).transpose()?;
        let is_plain = endpoint.as_ref().is_some_and(|url| url.scheme() == "http");
        let mut options = ClientOptions::new().with_allow_http(is_plain).with_timeout(TIMEOUT);
        if let Some(proxy) = &self.proxy {
            options = options.with_proxy_url(proxy);
        }
        let mut region = self.region.clone();
        if region.is_none() && endpoint.is_none() {
            region = resolve_bucket_region(&self.bucket, &options).await.ok();
        }
        let region = region
            .or_else(|| Some(ambient?.region()?.to_string()))
            .or_else(|| ["AWS_REGION", "AWS_DEFAULT_REGION"].into_iter().find_map(|name| std::env::var(name).ok()))
            .unwrap_or_else(|| "us-east-1".to_owned());
        let url = self.bucket_url(endpoint, &region)?;
        let builder = AmazonS3Builder::new()
            .with_bucket_name(&self.bucket)
            .with_region(&region)
            // The builder then takes the endpoint for the bucket's own URL, in either style.
            .with_virtual_hosted_style_request(true)
            .with_endpoint(url.as_str().trim_end_matches('/'))
            .with_credentials(provider)
            .with_skip_signature(self.credentials.is_anonymous())
            // TLS guards the bytes already.
            .with_unsigned_payload(!is_plain)
            .with_request_payer(self.requester_pays)
            .with_http_connector(Repeating)
            .with_retry(retry_config(self.retries));
        let builder = self.encrypting(builder)?;
        let build = |options| builder.clone().with_client_options(options).build().map_err(|error| convert(&error));
        let forbidding = forbid_overwrite(&url).map(|headers| options.clone().with_default_headers(headers));
        Ok(Bucket {
            http: ReqwestConnector::default().connect(&options).map_err(|error| convert(&error))?,
            creator: forbidding.map(build).transpose()?,
            store: build(options)?,
            requester_pays: self.requester_pays,
            url,
            region,
        })
    }

    /// Clouds want the bucket in the host's name. Other servers seldom have the DNS for that.
    fn bucket_url(&self, endpoint: Option<Url>, region: &str) -> Result<Url> {
        let domain = AWS_DOMAINS[usize::from(region.starts_with("cn-"))];
        let mut url = endpoint.map_or_else(|| parse_endpoint(&format!("s3.{region}{domain}"), true), Ok)?;
        let is_path_style = self.is_path_style.unwrap_or(!is_cloud(&url)) || self.bucket.contains('.');
        match url.host().map(|host| host.to_owned()) {
            Some(Host::Domain(host)) if !is_path_style && host != "localhost" => {
                url.set_host(Some(&format!("{}.{host}", self.bucket))).map_err(|_| invalid_endpoint())?;
            }
            _ => url.set_path(&format!("{}/{}", url.path().trim_end_matches('/'), self.bucket)),
        }
        Ok(url)
    }

    fn encrypting(&self, builder: AmazonS3Builder) -> Result<AmazonS3Builder> {
        let Some((algorithm, key)) = &self.encryption else { return Ok(builder) };
        let setting: AmazonS3ConfigKey = "aws_server_side_encryption".parse()?;
        Ok(match (algorithm.to_uppercase().as_str(), key) {
            ("AES256", _) => builder.with_config(setting, "AES256"),
            ("SSE-KMS", Some(key)) => builder.with_sse_kms_encryption(key),
            ("SSE-KMS", None) => builder.with_config(setting, "aws:kms"),
            ("DSSE-KMS", Some(key)) => builder.with_dsse_kms_encryption(key),
            ("SSE-C", Some(key)) => builder.with_ssec_encryption(key),
            ("DSSE-KMS" | "SSE-C", None) => return Err(Error::job("the setting `fs.s3a.encryption.key` is missing")),
            _ => return Err(Error::unsupported("this `fs.s3a.encryption.algorithm`")),
        })
    }
}

fn parse_endpoint(text: &str, is_secure: bool) -> Result<Url> {
    let scheme = if text.contains("://") {
        ""
    } else if is_secure {
        "https://"
    } else {
        "http://"
    };
    let url = Url::parse(&format!("{scheme}{text}")).ok();
    url.filter(|url| matches!(url.scheme(), "http" | "https") && !text.contains('@')).ok_or_else(invalid_endpoint)
}

fn invalid_endpoint() -> Error {
    Error::job("the store's endpoint is not of the form https://host:port")
}

fn is_cloud(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default();
    AWS_DOMAINS.iter().chain(&[OSS_DOMAIN, COS_DOMAIN]).any(|domain| host.ends_with(domain))
}

/// As in `s3.eu-west-1.amazonaws.com`, `oss-cn-hangzhou-internal.aliyuncs.com` or `cos.ap-beijing.myqcloud.com`.
fn region_in(host: &str) -> Option<String> {
    let own = AWS_DOMAINS.iter().chain(&[OSS_DOMAIN, COS_DOMAIN]).find_map(|domain| host.strip_suffix(domain))?;
    let label = own.split('.').rfind(|label| label.contains('-'))?;
    Some(label.trim_start_matches("s3-").trim_end_matches("-internal").to_owned())
}

/// OSS and COS do not know `If-None-Match` on a write.
fn forbid_overwrite(url: &Url) -> Option<HeaderMap> {
    let headers = [(OSS_DOMAIN, "x-oss-forbid-overwrite"), (COS_DOMAIN, "x-cos-forbid-overwrite")];
    let (_, name) =
        headers.into_iter().find(|(domain, _)| url.host_str().is_some_and(|host| host.ends_with(domain)))?;
    Some(HeaderMap::from_iter([(HeaderName::from_static(name), HeaderValue::from_static("true"))]))
}
