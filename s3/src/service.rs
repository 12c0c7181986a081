//! Serves one connection, and routes its requests.

use std::io;
use std::net::TcpStream;
use std::sync::Arc;

use async_trait::async_trait;
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use s3s::access::{S3Access, S3AccessContext};
use s3s::auth::SimpleAuth;
use s3s::dto::*;
use s3s::service::S3ServiceBuilder;
use s3s::{S3, S3Request, S3Response, S3Result, s3_error};

use crate::store::{Client, Fault, Store};

pub const ACCESS_KEY: &str = "savecheck";
pub const SECRET_KEY: &str = "made-up-by-savecheck";

/// Each changes what a later request gives, in a way that is not modelled.
const UNSUPPORTED_HEADERS: [&str; 4] = [
    "x-amz-write-offset-bytes",
    "x-amz-object-lock-mode",
    "x-amz-object-lock-legal-hold",
    "x-amz-server-side-encryption-customer-key",
];

pub type Answer<T> = S3Result<S3Response<T>>;

#[derive(Clone)]
pub struct Service(Arc<dyn Client>);

/// Returns once the connection has closed. The thread is its own, so a request may wait for its turn.
pub fn serve(connection: TcpStream, client: Arc<dyn Client>) -> io::Result<()> {
    let mut service = S3ServiceBuilder::new(Service(client.clone()));
    service.set_auth(SimpleAuth::from_single(ACCESS_KEY, SECRET_KEY));
    service.set_access(Service(client));
    connection.set_nodelay(true)?;
    connection.set_nonblocking(true)?;
    tokio::runtime::Builder::new_current_thread().enable_io().build()?.block_on(async {
        let connection = TokioIo::new(tokio::net::TcpStream::from_std(connection)?);
        // A request that has arrived whole takes effect, even if its client is gone.
        let served =
            http1::Builder::new().half_close(true).serve_connection(connection, service.build());
        served.await.map_err(io::Error::other)
    })
}

impl Service {
    pub fn with_store<T>(
        &self,
        request: impl FnOnce(&mut dyn Store) -> S3Result<T>,
    ) -> S3Result<T> {
        let (mut request, mut answer) = (Some(request), None);
        self.0.with_store(&mut |store| answer = request.take().map(|request| request(store)));
        answer.unwrap_or(Err(Fault::Refused.into()))
    }

    pub fn in_bucket<T>(
        &self,
        name: &str,
        request: impl FnOnce(&mut dyn Store) -> S3Result<T>,
    ) -> S3Result<T> {
        self.with_store(|store| match store.has_bucket(name) {
            true => request(store),
            false => Err(s3_error!(NoSuchBucket, "The bucket {name} does not exist")),
        })
    }
}

#[async_trait]
impl S3Access for Service {
    async fn check(&self, request: &mut S3AccessContext<'_>) -> S3Result {
        let operation = request.s3_op().name();
        let header = UNSUPPORTED_HEADERS.into_iter().find(|it| request.headers().contains_key(*it));
        let mut query = request.uri().query().unwrap_or_default().split('&');
        let has_version = query.any(|it| it.starts_with("versionId=") && it != "versionId=null");
        let unsupported = match header.or(has_version.then_some("versionId")) {
            _ if !OPERATIONS.contains(&operation) => operation.into(),
            Some(feature) => format!("{operation} with {feature}"),
            None => return Ok(()),
        };
        self.0.wants(&unsupported);
        Err(s3_error!(NotImplemented, "savecheck's bucket does not have {unsupported}"))
    }
}

macro_rules! operations {
    ($($name:literal, $method:ident($input:ty) -> $output:ty = |$this:ident, $request:pat_param| $answer:expr;)*) => {
        const OPERATIONS: &[&str] = &[$($name),*];

        #[async_trait]
        impl S3 for Service {
            $(async fn $method(&self, $request: S3Request<$input>) -> Answer<$output> {
                let $this = self;
                $answer
            })*
        }
    };
}

operations! {
    "AbortMultipartUpload", abort_multipart_upload(AbortMultipartUploadInput) -> AbortMultipartUploadOutput
        = |it, request| it.abort(request.input);
    "CompleteMultipartUpload", complete_multipart_upload(CompleteMultipartUploadInput) -> CompleteMultipartUploadOutput
        = |it, request| it.complete(request);
    "CopyObject", copy_object(CopyObjectInput) -> CopyObjectOutput
        = |it, request| it.copy(request);
    "CreateBucket", create_bucket(CreateBucketInput) -> CreateBucketOutput
        = |it, request| it.make_bucket(&request.input.bucket);
    "CreateMultipartUpload", create_multipart_upload(CreateMultipartUploadInput) -> CreateMultipartUploadOutput
        = |it, request| it.begin(request);
    "DeleteBucket", delete_bucket(DeleteBucketInput) -> DeleteBucketOutput
        = |it, request| it.remove_bucket(&request.input.bucket);
    "DeleteObject", delete_object(DeleteObjectInput) -> DeleteObjectOutput
        = |it, request| it.delete(request.input);
    "DeleteObjects", delete_objects(DeleteObjectsInput) -> DeleteObjectsOutput
        = |it, request| it.delete_many(request.input);
    "GetBucketLocation", get_bucket_location(GetBucketLocationInput) -> GetBucketLocationOutput
        = |it, request| it.nothing_set(&request.input.bucket);
    "GetBucketVersioning", get_bucket_versioning(GetBucketVersioningInput) -> GetBucketVersioningOutput
        = |it, request| it.nothing_set(&request.input.bucket);
    "GetObject", get_object(GetObjectInput) -> GetObjectOutput
        = |it, request| it.get(request.input);
    "HeadBucket", head_bucket(HeadBucketInput) -> HeadBucketOutput
        = |it, request| it.nothing_set(&request.input.bucket);
    "HeadObject", head_object(HeadObjectInput) -> HeadObjectOutput
        = |it, request| it.head(request.input);
    "ListBuckets", list_buckets(ListBucketsInput) -> ListBucketsOutput
        = |it, _request| it.all_buckets();
    "ListMultipartUploads", list_multipart_uploads(ListMultipartUploadsInput) -> ListMultipartUploadsOutput
        = |it, request| it.list_uploads(request.input);
    "ListObjects", list_objects(ListObjectsInput) -> ListObjectsOutput
        = |it, request| it.list_as_of_old(request.input);
    "ListObjectsV2", list_objects_v2(ListObjectsV2Input) -> ListObjectsV2Output
        = |it, request| it.list(request.input);
    "ListParts", list_parts(ListPartsInput) -> ListPartsOutput
        = |it, request| it.parts(request.input);
    "PutObject", put_object(PutObjectInput) -> PutObjectOutput
        = |it, request| it.put(request).await;
    "UploadPart", upload_part(UploadPartInput) -> UploadPartOutput
        = |it, request| it.put_part(request).await;
    "UploadPartCopy", upload_part_copy(UploadPartCopyInput) -> UploadPartCopyOutput
        = |it, request| it.copy_part(request.input);
}
