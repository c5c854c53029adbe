AWSTemplateFormatVersion: "2010-09-09"
Description: The interruption queue, its EventBridge rules and the IAM roles of one drover cluster.

Parameters:
  ClusterName:
    Type: String
    AllowedPattern: "[0-9A-Za-z][A-Za-z0-9._-]*"
  Eks:
    Type: String
    Default: "true"
    AllowedValues: ["true", "false"]
    Description: Whether the cluster is an EKS cluster. If not, nothing is registered with EKS.
  Namespace:
    Type: String
    Default: drover
    Description: Where the chart is installed.
  OidcIssuer:
    Type: String
    Default: ""
    AllowedPattern: "[^:]*"
    Description: For IRSA, the cluster's OIDC issuer without its scheme. Empty for Pod Identity.
  OtherNodeRoleArns:
    Type: CommaDelimitedList
    Default: ""
    Description: Roles that nodes may run with, besides the one made here. Attach the NodePolicy to each.
  ImageParameterPath:
    Type: String
    Default: /drover/
    AllowedPattern: "/.*"
    Description: What the names of your own SSM parameters for images start with.
  KmsKeyArns:
    Type: CommaDelimitedList
    Default: ""
    AllowedPattern: "(arn:[a-z-]+:kms:[a-z0-9-]+:[0-9]{12}:key/.+)?"
    ConstraintDescription: must be ARNs of keys, as IAM does not match a key by its alias or its id
    Description: Customer-managed keys that encrypt the nodes' volumes or images, including the account's default key for EBS.
  IpFamily:
    Type: String
    Default: ipv4
    AllowedValues: [ipv4, ipv6]
    Description: With ipv6, the nodes' role may assign IPv6 addresses.
  SsmAccess:
    Type: String
    Default: "false"
    AllowedValues: ["true", "false"]
    Description: Whether Session Manager may open a shell on the nodes.
  LifecycleHooks:
    Type: String
    Default: "false"
    AllowedValues: ["true", "false"]
    Description: Whether to make a policy for standalone agents that complete Auto Scaling hooks.

Conditions:
  OnEks: !Equals [!Ref Eks, "true"]
  PodIdentity: !Equals [!Ref OidcIssuer, ""]
  EksPodIdentity: !And [!Condition OnEks, !Condition PodIdentity]
  OtherNodeRoles: !Not [!Equals [!Join ["", !Ref OtherNodeRoleArns], ""]]
  KmsKeys: !Not [!Equals [!Join ["", !Ref KmsKeyArns], ""]]
  Ipv6: !Equals [!Ref IpFamily, ipv6]
  Ssm: !Equals [!Ref SsmAccess, "true"]
  Hooks: !Equals [!Ref LifecycleHooks, "true"]

Resources:
  Queue:
    Type: AWS::SQS::Queue
    Properties:
      # Outlasts an upgrade or an outage of the coordinator. Maintenance is announced days ahead.
      MessageRetentionPeriod: 3600
      SqsManagedSseEnabled: true

  QueuePolicy:
    Type: AWS::SQS::QueuePolicy
    Properties:
      Queues: [!Ref Queue]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          # Whoever can write to the queue can have a node drained.
          - Effect: Allow
            Principal: {Service: events.amazonaws.com}
            Action: sqs:SendMessage
            Resource: !GetAtt Queue.Arn
            Condition:
              ArnEquals:
                aws:SourceArn: [!GetAtt WarningRule.Arn, !GetAtt StateRule.Arn, !GetAtt HealthRule.Arn]
          - Effect: Deny
            Principal: "*"
            Action: sqs:*
            Resource: !GetAtt Queue.Arn
            Condition:
              Bool: {aws:SecureTransport: "false"}

  WarningRule:
    Type: AWS::Events::Rule
    Properties:
      EventPattern:
        source: [aws.ec2]
        detail-type:
          - EC2 Spot Instance Interruption Warning
          - EC2 Instance Rebalance Recommendation
          - EC2 Capacity Reservation Instance Interruption Warning
      Targets: [{Id: queue, Arn: !GetAtt Queue.Arn}]

  StateRule:
    Type: AWS::Events::Rule
    Properties:
      EventPattern:
        source: [aws.ec2]
        detail-type: [EC2 Instance State-change Notification]
        detail:
          state: [stopping, stopped, shutting-down, terminated]
      Targets: [{Id: queue, Arn: !GetAtt Queue.Arn}]

  HealthRule:
    Type: AWS::Events::Rule
    Properties:
      EventPattern:
        source: [aws.health]
        detail-type: [AWS Health Event]
        detail:
          service: [EC2]
      Targets: [{Id: queue, Arn: !GetAtt Queue.Arn}]

  NodePolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      Description: What drover-agent calls. Enrolling needs no permission.
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: [sqs:ChangeMessageVisibility, sqs:DeleteMessage, sqs:ReceiveMessage]
            Resource: !GetAtt Queue.Arn

  CniIpv6Policy:
    Type: AWS::IAM::ManagedPolicy
    Condition: Ipv6
    Properties:
      Description: What the VPC CNI calls on IPv6, for which AWS manages no policy.
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: [ec2:AssignIpv6Addresses, ec2:DescribeInstances, ec2:DescribeInstanceTypes, ec2:DescribeNetworkInterfaces, ec2:DescribeTags]
            Resource: "*"
          - Effect: Allow
            Action: [ec2:CreateTags]
            Resource: !Sub arn:${AWS::Partition}:ec2:*:*:network-interface/*

  HookPolicy:
    Type: AWS::IAM::ManagedPolicy
    Condition: Hooks
    Properties:
      Description: What a standalone drover-agent in an Auto Scaling group calls.
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: [autoscaling:DescribeAutoScalingInstances]
            Resource: "*"
          - Effect: Allow
            Action: [autoscaling:CompleteLifecycleAction, autoscaling:RecordLifecycleActionHeartbeat]
            Resource: !Sub arn:${AWS::Partition}:autoscaling:${AWS::Region}:${AWS::AccountId}:autoScalingGroup:*:autoScalingGroupName/*
            Condition:
              StringEquals:
                autoscaling:ResourceTag/drover.dev/agents-of: !Ref ClusterName

  NodeRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: {Service: !Sub "ec2.${AWS::URLSuffix}"}
            Action: sts:AssumeRole
      ManagedPolicyArns:
        - !Ref NodePolicy
        - !Sub arn:${AWS::Partition}:iam::aws:policy/AmazonEKSWorkerNodePolicy
        - !If [Ipv6, !Ref CniIpv6Policy, !Sub "arn:${AWS::Partition}:iam::aws:policy/AmazonEKS_CNI_Policy"]
        - !Sub arn:${AWS::Partition}:iam::aws:policy/AmazonEC2ContainerRegistryPullOnly
        - !If [Ssm, !Sub "arn:${AWS::Partition}:iam::aws:policy/AmazonSSMManagedInstanceCore", !Ref AWS::NoValue]

  NodeAccess:
    Type: AWS::EKS::AccessEntry
    Condition: OnEks
    Properties:
      ClusterName: !Ref ClusterName
      PrincipalArn: !GetAtt NodeRole.Arn
      Type: EC2_LINUX

  CoordinatorPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      Description: What drover-coordinator calls. It can change only what carries its cluster's tag.
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Sid: Describe
            Effect: Allow
            Action:
              - ec2:DescribeCapacityReservations
              - ec2:DescribeImages
              - ec2:DescribeInstanceStatus
              - ec2:DescribeInstanceTypeOfferings
              - ec2:DescribeInstanceTypes
              - ec2:DescribeInstances
              - ec2:DescribeLaunchTemplateVersions
              - ec2:DescribeLaunchTemplates
              - ec2:DescribePlacementGroups
              - ec2:DescribeSecurityGroups
              - ec2:DescribeSpotInstanceRequests
              - ec2:DescribeSpotPriceHistory
              - ec2:DescribeSubnets
            Resource: "*"
            Condition:
              StringEquals: {aws:RequestedRegion: !Ref AWS::Region}
          - Sid: ReadGlobal
            Effect: Allow
            Action: [iam:ListInstanceProfiles, pricing:GetProducts, savingsplans:DescribeSavingsPlanRates]
            Resource: "*"
          - Sid: ReadImageParameters
            Effect: Allow
            # EC2 checks the second for a launch template whose image is an SSM alias.
            Action: [ssm:GetParameter, ssm:GetParameters]
            Resource:
              - !Sub arn:${AWS::Partition}:ssm:${AWS::Region}::parameter/aws/service/*
              - !Sub arn:${AWS::Partition}:ssm:${AWS::Region}:${AWS::AccountId}:parameter${ImageParameterPath}*
          - Sid: ReadCluster
            Effect: Allow
            Action: [eks:DescribeCluster]
            Resource: !Sub arn:${AWS::Partition}:eks:${AWS::Region}:${AWS::AccountId}:cluster/${ClusterName}
          - Sid: ReadZonalShifts
            Effect: Allow
            Action: [arc-zonal-shift:GetManagedResource]
            Resource: "*"
            Condition:
              StringEquals:
                arc-zonal-shift:ResourceIdentifier: !Sub arn:${AWS::Partition}:eks:${AWS::Region}:${AWS::AccountId}:cluster/${ClusterName}
          - Sid: ReadQueue
            Effect: Allow
            Action: [sqs:ChangeMessageVisibility, sqs:DeleteMessage, sqs:ReceiveMessage]
            Resource: !GetAtt Queue.Arn
          # CreateFleet also checks RunInstances. A launch uses these resources. AWS does not say that
          # a fleet's tags for interfaces reach that check, so none is asked of them.
          - Sid: LaunchWith
            Effect: Allow
            Action: [ec2:CreateFleet, ec2:RunInstances]
            Resource:
              - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}::image/*
              - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}::snapshot/*
              - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:*:capacity-reservation/*
              - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:*:key-pair/*
              - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:*:launch-template/*
              - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:*:network-interface/*
              - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:*:placement-group/*
              - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:*:security-group/*
              - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:*:spot-instances-request/*
              - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:*:subnet/*
          - Sid: CreateTagged
            Effect: Allow
            Action: [ec2:CreateFleet, ec2:CreateLaunchTemplate, ec2:RunInstances]
            Resource:
              - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:*:fleet/*
              - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:*:instance/*
              - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:*:launch-template/*
              - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:*:volume/*
            Condition:
              StringEquals:
                aws:RequestTag/drover.dev/cluster: !Ref ClusterName
          # Only at creation, or it could tag any instance as its own and then terminate it.
          - Sid: TagAtCreation
            Effect: Allow
            Action: [ec2:CreateTags]
            Resource:
              - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:*:fleet/*
              - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:*:instance/*
              - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:*:launch-template/*
              - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:*:network-interface/*
              - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:*:spot-instances-request/*
              - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:*:volume/*
            Condition:
              StringEquals:
                ec2:CreateAction: [CreateFleet, CreateLaunchTemplate, RunInstances]
          - Sid: TagWarmInstances
            Effect: Allow
            Action: [ec2:CreateTags]
            Resource: !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:*:instance/*
            Condition:
              StringEquals:
                aws:ResourceTag/drover.dev/cluster: !Ref ClusterName
              ForAllValues:StringEquals:
                aws:TagKeys: [drover.dev/warm]
          - Sid: ChangeOwn
            Effect: Allow
            Action:
              - ec2:DeleteLaunchTemplate
              - ec2:GetConsoleOutput
              - ec2:RebootInstances
              - ec2:StartInstances
              - ec2:TerminateInstances
            Resource:
              - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:*:instance/*
              - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:*:launch-template/*
            Condition:
              StringEquals:
                aws:ResourceTag/drover.dev/cluster: !Ref ClusterName
          - Sid: ReadProfiles
            Effect: Allow
            Action: [iam:GetInstanceProfile]
            Resource: !Sub arn:${AWS::Partition}:iam::${AWS::AccountId}:instance-profile/*
          - Sid: MakeOwnProfiles
            Effect: Allow
            Action:
              - iam:AddRoleToInstanceProfile
              - iam:CreateInstanceProfile
              - iam:DeleteInstanceProfile
              - iam:RemoveRoleFromInstanceProfile
              - iam:TagInstanceProfile
            Resource: !Sub arn:${AWS::Partition}:iam::${AWS::AccountId}:instance-profile/drover/${AWS::Region}/${ClusterName}/*
          - Sid: PassNodeRoles
            Effect: Allow
            Action: [iam:PassRole]
            Resource: !If
              - OtherNodeRoles
              - !Split [",", !Join [",", [!GetAtt NodeRole.Arn, !Join [",", !Ref OtherNodeRoleArns]]]]
              - !GetAtt NodeRole.Arn
            Condition:
              StringEquals:
                iam:PassedToService: !Sub ec2.${AWS::URLSuffix}
          # EC2 calls KMS as whoever launches or starts the instance. Refused, it ends the instance.
          - !If
            - KmsKeys
            - Sid: UseVolumeKeys
              Effect: Allow
              Action:
                - kms:Decrypt
                - kms:DescribeKey
                - kms:GenerateDataKeyWithoutPlaintext
                - kms:ReEncryptFrom
                - kms:ReEncryptTo
              Resource: !Ref KmsKeyArns
              Condition:
                StringEquals:
                  # Not URLSuffix: this name has the same ending in every partition.
                  kms:ViaService: !Sub ec2.${AWS::Region}.amazonaws.com
            - !Ref AWS::NoValue
          - !If
            - KmsKeys
            - Sid: GrantVolumeKeys
              Effect: Allow
              Action: [kms:CreateGrant]
              Resource: !Ref KmsKeyArns
              Condition:
                StringEquals:
                  kms:ViaService: !Sub ec2.${AWS::Region}.amazonaws.com
                Bool: {kms:GrantIsForAWSResource: "true"}
            - !Ref AWS::NoValue

  # Apart, as one policy holds only 6,144 characters, and each key and node role adds to them.
  CommandsPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      Description: What drover-coordinator calls only for drover doctor and drover uninstall.
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Sid: Describe
            Effect: Allow
            Action:
              - ec2:GetEbsDefaultKmsKeyId
              - ec2:GetEbsEncryptionByDefault
              - events:DescribeRule
              - events:ListRuleNamesByTarget
              - servicequotas:GetServiceQuota
            Resource: "*"
            Condition:
              StringEquals: {aws:RequestedRegion: !Ref AWS::Region}
          - Sid: ReadSetUp
            Effect: Allow
            Action: [eks:DescribeAccessEntry, iam:GetRole, sqs:GetQueueAttributes]
            Resource:
              - !Sub arn:${AWS::Partition}:eks:${AWS::Region}:${AWS::AccountId}:access-entry/${ClusterName}/*
              # A role that is missing is asked about without its path.
              - !Sub arn:${AWS::Partition}:iam::${AWS::AccountId}:role/*AWSServiceRoleForEC2Spot
              - !GetAtt Queue.Arn
          # `drover doctor` takes a key that can be described for one that can be used.
          - Sid: DescribeAwsKey
            Effect: Allow
            Action: [kms:DescribeKey]
            Resource: "*"
            Condition:
              ForAnyValue:StringEquals: {kms:ResourceAliases: alias/aws/ebs}
          - !If
            - KmsKeys
            - Sid: DescribeVolumeKeys
              Effect: Allow
              Action: [kms:DescribeKey]
              Resource: !Ref KmsKeyArns
            - !Ref AWS::NoValue
          # Without the tag, neither this role nor a later drover's can terminate a node that stays.
          - Sid: LetGoOfNodes
            Effect: Allow
            Action: [ec2:DeleteTags]
            Resource: !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:instance/*
            Condition:
              StringEquals:
                aws:ResourceTag/drover.dev/cluster: !Ref ClusterName
              ForAllValues:StringEquals: {aws:TagKeys: [drover.dev/cluster]}
              # A request that names no tag deletes them all.
              "Null": {aws:TagKeys: "false"}

  CoordinatorRole:
    Type: AWS::IAM::Role
    Properties:
      ManagedPolicyArns: [!Ref CoordinatorPolicy, !Ref CommandsPolicy]
      AssumeRolePolicyDocument: !If
        - PodIdentity
        - Version: "2012-10-17"
          Statement:
            - Effect: Allow
              Principal: {Service: pods.eks.amazonaws.com}
              Action: [sts:AssumeRole, sts:TagSession]
              Condition:
                StringEquals:
                  aws:RequestTag/eks-cluster-name: !Ref ClusterName
                  aws:RequestTag/kubernetes-namespace: !Ref Namespace
                  aws:RequestTag/kubernetes-service-account: drover-coordinator
        # As text, because the issuer is part of a key.
        - !Sub |
          {"Version": "2012-10-17", "Statement": [{
            "Effect": "Allow",
            "Principal": {"Federated": "arn:${AWS::Partition}:iam::${AWS::AccountId}:oidc-provider/${OidcIssuer}"},
            "Action": "sts:AssumeRoleWithWebIdentity",
            "Condition": {"StringEquals": {
              "${OidcIssuer}:aud": "sts.amazonaws.com",
              "${OidcIssuer}:sub": "system:serviceaccount:${Namespace}:drover-coordinator"
            }}
          }]}

  CoordinatorIdentity:
    Type: AWS::EKS::PodIdentityAssociation
    Condition: EksPodIdentity
    Properties:
      ClusterName: !Ref ClusterName
      Namespace: !Ref Namespace
      ServiceAccount: drover-coordinator
      RoleArn: !GetAtt CoordinatorRole.Arn

Outputs:
  QueueUrl:
    Description: The chart's queueUrl.
    Value: !Ref Queue
  NodeRole:
    Description: An EC2NodeClass's spec.role.
    Value: !Ref NodeRole
  NodePolicyArn:
    Value: !Ref NodePolicy
  HookPolicyArn:
    Condition: Hooks
    Value: !Ref HookPolicy
  CoordinatorRoleArn:
    Description: For IRSA, the ServiceAccount's eks.amazonaws.com/role-arn.
    Value: !GetAtt CoordinatorRole.Arn
  CoordinatorPolicyArn:
    Description: With neither Pod Identity nor IRSA, attach it to the role that the coordinator runs with.
    Value: !Ref CoordinatorPolicy
  CommandsPolicyArn:
    Description: Attach it likewise, for drover doctor and drover uninstall.
    Value: !Ref CommandsPolicy
