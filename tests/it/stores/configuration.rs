//! Where credentials and endpoints come from, and what is said when they are wrong.

use std::net::TcpListener;

use culvert_test_support::ports::DeadPort;
use culvert_test_support::s3::{ACCESS_KEY, Bucket, SECRET_KEY};

use crate::harness::Sandbox;

pub fn site(properties: &[(&str, &str)]) -> String {
    let property =
        |(name, value): &(&str, &str)| format!("<property><name>{name}</name><value>{value}</value></property>");
    format!("<configuration>{}</configuration>", properties.iter().map(property).collect::<String>())
}

#[test]
fn credentials_come_from_settings_hadoops_files_the_environment_or_a_profile() {
    let Some(bucket) = Bucket::create() else { return };
    let Bucket { name, endpoint } = &bucket;
    bucket.put("t/0", "found\n");
    let sandbox = Sandbox::new();
    let own = |key: &str| format!("fs.s3a.bucket.{name}.{key}");
    let (default, secret) = (format!("s3a://{name}"), own("secret.key"));
    let properties = [
        ("fs.s3a.endpoint", endpoint.trim_start_matches("http://")),
        ("fs.s3a.connection.ssl.enabled", "false"),
        ("fs.s3a.access.key", ACCESS_KEY),
        ("fs.s3a.secret.key", "another bucket's"),
        (&secret, SECRET_KEY),
        ("fs.defaultFS", &default),
    ];
    sandbox.write("conf/core-site.xml", site(&properties));
    sandbox.write(
        "aws/credentials",
        format!("[etl]\naws_access_key_id = {ACCESS_KEY}\naws_secret_access_key = {SECRET_KEY}\n"),
    );
    sandbox.write("aws/config", format!("[profile etl]\nendpoint_url = {endpoint}\nregion = us-east-1\n"));
    let read = |settings: &str, path: &str, environment: &[(&str, &str)]| {
        let query = format!("{settings} SELECT * FROM text.`{path}`");
        let shell = sandbox.command("shell --log trace --format csv -e").args([query.as_str()]);
        environment.iter().fold(shell, |shell, (name, value)| shell.env(name, value)).run().never_says(SECRET_KEY)
    };
    let keys = [
        ("AWS_ENDPOINT_URL", endpoint.as_str()),
        ("AWS_ACCESS_KEY_ID", ACCESS_KEY),
        ("AWS_SECRET_ACCESS_KEY", SECRET_KEY),
    ];
    let cos = format!(
        "SET fs.cosn.bucket.endpoint_suffix={endpoint}; SET fs.cosn.userinfo.secretId={ACCESS_KEY}; SET fs.cosn.userinfo.secretKey={SECRET_KEY};"
    );
    let found = [
        read(&bucket.set().replace("SET ", "SET spark.hadoop."), &format!("s3://{name}/t"), &[]),
        read(&cos, &format!("cosn://{name}/t"), &[]),
        read("", &bucket.url("t"), &[("HADOOP_CONF_DIR", "conf")]),
        read("", "/t", &[("HADOOP_CONF_DIR", "conf")]),
        read("", &bucket.url("t"), &keys),
        read("", &bucket.url("t"), &[("AWS_PROFILE", "etl")]),
    ];
    found.into_iter().for_each(|ended| assert_eq!(ended.succeeds().stdout, "value\nfound\n"));
    read("", "t", &[("HADOOP_CONF_DIR", "conf")]).exits(1).says("is relative");
    read("", &bucket.url("t"), &keys[..1]).exits(1).says("no credentials were found");
}

#[test]
fn what_is_wrong_is_named_and_no_secret_is_shown() {
    let Some(bucket) = Bucket::create() else { return };
    let dead = DeadPort::take();
    let closed = dead.address;
    let (set, url) = (bucket.set(), bucket.url("t"));
    let cases = [
        (set.replace(SECRET_KEY, "hunter2"), url.clone(), 1, "SignatureDoesNotMatch"),
        (format!("{set} SET fs.s3a.session.token = hunter2;"), url.clone(), 1, "access is denied"),
        (set.clone(), "s3://no-such-bucket/t".to_owned(), 1, "the bucket does not exist"),
        (
            format!("{set} SET fs.s3a.endpoint = http://{closed}; SET fs.s3a.attempts.maximum = 2;"),
            url.clone(),
            75,
            "refused",
        ),
        (set.clone(), "s3://key:hunter2@bucket/t".to_owned(), 1, "not in the path"),
        (format!("{set} SET fs.s3a.encryption.algorithm = CSE-KMS;"), url.clone(), 1, "not supported"),
        (String::new(), "oss://bucket/t".to_owned(), 1, "needs the setting `fs.oss.endpoint`"),
        (String::new(), "hdfs:///t".to_owned(), 1, "names no cluster"),
        (String::new(), format!("hdfs://{closed}/t"), 75, "refused"),
        (String::new(), "ftp://host/t".to_owned(), 1, "`ftp:` is not supported"),
    ];
    let sandbox = Sandbox::new();
    for (settings, url, code, message) in cases {
        for statement in [
            "ASSERT (SELECT count(*) FROM parquet.`URL`) > 0;",
            "INSERT OVERWRITE DIRECTORY 'URL' USING parquet SELECT 1;",
        ] {
            let job = format!("{settings}\n{}", statement.replace("URL", &url));
            sandbox.run(&job).exits(code).says(message).never_says("hunter2");
        }
    }
}

#[test]
fn a_name_service_is_tried_at_each_of_its_namenodes() {
    let namenodes = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let [first, second] = namenodes.each_ref().map(|listener| listener.local_addr().unwrap().to_string());
    let sandbox = Sandbox::with_job("ASSERT (SELECT count(*) FROM parquet.`/warehouse/t`) > 0;");
    sandbox.write("conf/core-site.xml", site(&[("fs.defaultFS", "hdfs://Prod")]));
    let service = [
        ("dfs.ha.namenodes.Prod", "a,b"),
        ("dfs.namenode.rpc-address.Prod.a", &first),
        ("dfs.namenode.rpc-address.Prod.b", &second),
    ];
    sandbox.write("conf/hdfs-site.xml", site(&service));
    let running = sandbox.command("run job.sql").env("HADOOP_CONF_DIR", "conf").spawn();
    // Each hears Hadoop's greeting, and hangs up.
    let greet = |listener: TcpListener| {
        std::thread::spawn(move || {
            let mut greeting = [0; 4];
            std::io::Read::read_exact(&mut listener.accept().unwrap().0, &mut greeting).unwrap();
            greeting
        })
    };
    let greetings = namenodes.map(greet);
    running.wait().exits(75).says("hdfs://Prod/warehouse/t");
    crate::harness::wait_until("both greetings", || greetings.iter().all(|greeting| greeting.is_finished()));
    assert_eq!(greetings.map(|greeting| greeting.join().unwrap()), [*b"hrpc"; 2]);
}
