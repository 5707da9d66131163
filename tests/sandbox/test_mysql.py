import ssl

from tailrace.sandbox import process
from tailrace.sandbox.mysql import MySqlServer
from tests.servers import need


def test_the_log_is_as_mysql_ships_it(mysql):
    settings = "SELECT @@bind_address, @@log_bin, @@gtid_mode, @@binlog_row_metadata, @@character_set_server"
    assert mysql.run(settings) == [("127.0.0.1", 1, "OFF", "MINIMAL", "utf8mb4")]


def test_tls(mysql):
    context = ssl.create_default_context(cafile=mysql.data / "ca.pem")
    context.check_hostname = False
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # MySQL's own certificates lack key identifiers
    with mysql.connect(ssl=context) as connection, connection.cursor() as cursor:
        cursor.execute("SHOW STATUS LIKE 'Ssl_version'")
        assert cursor.fetchone()[1].startswith("TLS")


def test_data_and_identity_survive_a_crash(mysql):
    with need(MySqlServer) as server:
        identity = server.run("CREATE DATABASE kept", "SELECT @@server_uuid")
        assert identity != mysql.run("SELECT @@server_uuid")
        server.kill()
        assert not process.listening(server.port)
        server.start()
        assert server.run("USE kept", "SELECT @@server_uuid") == identity
        folder = server.folder
    assert not folder.exists()
    assert not process.listening(server.port)
