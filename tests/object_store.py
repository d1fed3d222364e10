"""moto's S3 server on loopback. It counts what it serves, and can go away."""

import logging
import threading
from pathlib import Path

import boto3
from moto.server import create_backend_app
from werkzeug.serving import make_server

logging.getLogger("werkzeug").setLevel(logging.ERROR)


class ObjectStore:
    def __init__(self):
        self._app, self._port = create_backend_app("s3"), 0
        self.fetches = []  # the path of each GET of an object
        self.is_busy = False  # if so, it refuses every other fetch
        self.start()
        keys = {"aws_access_key_id": "test", "aws_secret_access_key": "test"}
        endpoint = f"http://127.0.0.1:{self._port}"
        self.client = boto3.client("s3", "us-east-1", endpoint_url=endpoint, **keys)
        self.environment = {name.upper(): value for name, value in keys.items()} | {
            "AWS_ENDPOINT_URL": endpoint,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "NO_PROXY": "127.0.0.1",
        }

    def _serve(self, request, respond):
        if request["REQUEST_METHOD"] == "GET" and "." in request["PATH_INFO"]:
            self.fetches.append(request["PATH_INFO"])
            if self.is_busy and self.fetches.count(request["PATH_INFO"]) % 2:
                respond("503 Service Unavailable", [("Content-Length", "0")])
                return []
        return self._app(request, respond)

    def start(self):
        self._server = make_server("127.0.0.1", self._port, self._serve, threaded=True)
        self._port = self._server.server_port
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()

    def stop(self):
        self._server.shutdown()
        self._server.server_close()

    def upload(self, folder, bucket):
        self.client.create_bucket(Bucket=bucket)
        for file in filter(Path.is_file, folder.rglob("*")):
            key = str(file.relative_to(folder))
            self.client.put_object(Bucket=bucket, Key=key, Body=file.read_bytes())
        return f"s3://{bucket}"
